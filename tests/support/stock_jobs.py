"""Jobs as projects write them for the stock wrapper."""

import io
import shutil
import zipfile

from support.tasks import write_files

GPUGRID = """
<job_desc>
    <task>
        <application>/bin/tar</application>
        <command_line>xzf env.tar.gz</command_line>
        <weight>1</weight>
    </task>
    <task>
        <application>bin/python</application>
        <command_line>run.py --rate 0.5</command_line>
        <setenv>GREETING=a & b</setenv>
        <setenv>PATH=/usr/bin:/bin</setenv>
        <stdout_filename>run.log</stdout_filename>
        <checkpoint_filename>restart.chk</checkpoint_filename>
        <fraction_done_filename>progress</fraction_done_filename>
        <weight>99</weight>
    </task>
    <zip_output>
        <zipfilename>output.zip</zipfilename>
        <filename>^result.*\\.txt$</filename>
    </zip_output>
</job_desc>
"""

RUN_PY = """
import os, sys, time
start = int(open("restart.chk").read()) if os.path.exists("restart.chk") else 0
for step in range(start, int(open("steps").read())):
    time.sleep(0.1)
    open("progress", "w").write(str((step + 1) / int(open("steps").read())))
    open("restart.tmp", "w").write(str(step + 1))
    os.replace("restart.tmp", "restart.chk")
seen = start, os.environ["GREETING"], os.environ["OMP_NUM_THREADS"], sys.argv[2]
print(*seen, end="", file=open("result.txt", "w"))
"""

PIPELINE = """\ufeff<!-- no declaration, a BOM and CRLF -->
<job_desc>
    <unzip_input><zipfilename>in.zip</zipfilename></unzip_input>
    <task><application>monitor</application><daemon/></task>
    <task>
        <application>stage</application>
        <command_line>one 1 "$NTHREADS > 0"</command_line>
    </task>
    <task>
        <application>stage</application>
        <command_line>two boinc_resolve(pause) x</command_line>
        <weight>2</weight>
    </task>
    <task>
        <application>/bin/sh</application>
        <command_line>-c 'cat - ../one.out; echo "$0 $1"'</command_line>
        <exec_dir>$PWD/data</exec_dir>
        <stdin_filename>data/text</stdin_filename>
        <stdout_filename>three.out</stdout_filename>
        <append_cmdline_args/>
    </task>
    <zip_output><zipfilename>out.zip</zipfilename><filename>\\.out$</filename></zip_output>
</job_desc>
""".replace("\n", "\r\n")

STAGE = """#!/bin/sh
echo "$3" >> $1.out
[ $1 = one ] || sleep "$(cat "$2")"
"""
MONITOR = "#!/bin/sh\nwhile :; do touch monitor.out; sleep 0.2; done\n"


def gpugrid(folder, archive, steps):
    write_files(folder, {"job.xml": GPUGRID, "samples/run.py": RUN_PY, "samples/steps": str(steps)})
    shutil.copy(archive, folder / "env.tar.gz")
    return folder


def pipeline(folder, pause):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data/text", "unzipped\n")
        archive.writestr("initial.out", "")
    own = {"job.xml": PIPELINE.encode(), "stage": STAGE, "monitor": MONITOR, "pause": str(pause)}
    return write_files(folder, own | {"samples/in.zip": buffer.getvalue()})


def unzipped(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}
