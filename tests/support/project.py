"""A BOINC project on loopback, just enough for the real client: `project.py FOLDER PORT`.

It publishes what `boincwrap pack` wrote in FOLDER as update_versions would, and sends one task for
each file in FOLDER/work as create_work would. Uploads and reports land in FOLDER/uploads and
FOLDER/reports.
"""

import gzip
import hashlib
import http.server
import json
import re
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

from cryptography.hazmat.primitives.asymmetric import rsa

FOLDER, PORT = Path(sys.argv[1]), int(sys.argv[2])
URL = f"http://127.0.0.1:{PORT}/"
KEY = rsa.generate_private_key(65537, 1024).private_numbers()

downloads = {}
sent = set()


def hex_block(data):
    return "".join(data[n : n + 32].hex() + "\n" for n in range(0, len(data), 32)) + ".\n"


def signature(data):
    digest = hashlib.md5(data).hexdigest().encode()
    padded = b"\0\1" + b"\xff" * (125 - len(digest)) + b"\0" + digest
    return hex_block(pow(int.from_bytes(padded), KEY.d, KEY.public_numbers.n).to_bytes(128))


def element(tag, /, *raw, **children):
    lines = [
        f"<{k}/>" if v is True else f"<{k}>{v}</{k}>" for k, v in children.items() if v is not False
    ]
    return "\n".join([f"<{tag}>", *lines, *raw, f"</{tag}>"])


def has(parent, flag):
    return parent.find(flag) is not None


def app_version(folder, ncpus):
    version = ElementTree.parse(folder / "version.xml").getroot()
    references = []
    for file in version.iter("file"):
        name = file.findtext("physical_name")
        data = downloads[name] = (folder / name).read_bytes()
        zipped = {}
        if has(file, "gzip"):
            downloads[f"{name}.gz"] = gzip.compress(data, 1)
            zipped = {
                "gzipped_url": f"{URL}{name}.gz",
                "gzipped_nbytes": len(downloads[f"{name}.gz"]),
            }
        yield element(
            "file_info",
            name=name,
            url=URL + name,
            nbytes=len(data),
            executable=has(file, "main_program") or bool((folder / name).stat().st_mode & 0o100),
            file_signature="\n" + signature(data),
            **zipped,
        )
        flags = {flag: has(file, flag) for flag in ("copy_file", "main_program")}
        references.append(
            element(
                "file_ref", file_name=name, open_name=file.findtext("logical_name", False), **flags
            )
        )
    yield element(
        "app_version",
        *references,
        app_name=folder.parents[1].name,
        **identity(folder),
        api_version=version.findtext("api_version"),
        is_wrapper=has(version, "is_wrapper"),
        avg_ncpus=ncpus,
        flops=4e9,
    )


def identity(folder):
    platform, _, plan_class = folder.name.partition("__")
    number = int(folder.parent.name.replace(".", ""))
    return {"version_num": number, "platform": platform, "plan_class": plan_class}


def task(name, work):
    app = work["app"]
    (folder,) = FOLDER.glob(f"apps/{app}/*/*")
    yield element("app", name=app)
    yield from app_version(folder, work["ncpus"])
    templates = FOLDER / "templates" / f"{app}_{folder.parent.name}"
    workunit = ElementTree.parse(f"{templates}_in").find("workunit")
    references = []
    for number, reference in enumerate(workunit.iter("file_ref")):
        physical, logical = f"{name}_in{number}", reference.findtext("open_name")
        data = downloads[physical] = Path(work["inputs"][logical]).read_bytes()
        checksum = hashlib.md5(data).hexdigest()
        yield element(
            "file_info", name=physical, url=URL + physical, nbytes=len(data), md5_cksum=checksum
        )
        references.append(
            element(
                "file_ref",
                file_name=physical,
                open_name=logical,
                copy_file=has(reference, "copy_file"),
            )
        )
    bounds = {child.tag: child.text for child in workunit if child.tag.startswith("rsc_")}
    yield element(
        "workunit", *references, name=name, app_name=app, command_line=work["command"], **bounds
    )
    # The server fills this template in by replacing strings.
    text = (
        Path(f"{templates}_out").read_text().replace("<UPLOAD_URL/>", f"{URL}file_upload_handler")
    )
    text = re.sub(r"<OUTFILE_(\d+)/>", rf"{name}_r\1", text)
    yield from re.findall(r"(?s)<file_info>\n.*?</file_info>", text)
    deadline = int(time.time()) + int(workunit.findtext("delay_bound"))
    outputs = re.findall(r"(?s)<file_ref>.*?</file_ref>", text)
    yield element(
        "result", *outputs, name=name, wu_name=name, report_deadline=deadline, **identity(folder)
    )


def scheduler_reply(request):
    parts = []
    for report in re.findall(r"(?s)<result>.*?</result>", request):
        name = re.search("<name>(.*?)</name>", report)[1]
        (FOLDER / "reports" / f".{name}").write_text(report)
        (FOLDER / "reports" / f".{name}").rename(FOLDER / "reports" / name)
        parts.append(element("result_ack", name=name))
    for path in sorted(set((FOLDER / "work").iterdir()) - sent):
        sent.add(path)
        parts += task(path.name, json.loads(path.read_text()))
    once = {}
    if "<hostid>0</hostid>" in request:
        public = KEY.public_numbers
        key = "\n1024\n" + hex_block(public.n.to_bytes(128) + public.e.to_bytes(128))
        once = {"hostid": 1, "code_sign_key": key}
    if trickles := re.findall(r"(?s)<msg_from_host>.*?</msg_from_host>", request):
        (FOLDER / "trickle").write_text(trickles[-1])
    return element("scheduler_reply", *parts, project_name="test", message_ack=True, **once) + "\n"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(downloads.get(self.path[1:], f"<scheduler>{URL}cgi</scheduler>\n".encode()))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/cgi":
            return self.reply(scheduler_reply(body.decode(errors="replace")).encode())
        head, uploading, data = body.partition(b"<data>\n")
        if uploading:
            (FOLDER / "uploads" / re.search(rb"<name>(.*?)</name>", head)[1].decode()).write_bytes(
                data
            )
        return self.reply(element("data_server_reply", status=0, file_size=0).encode())

    def reply(self, data):
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


http.server.ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
