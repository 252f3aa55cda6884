"""The soak's app: `soak_app.py SHAPE SEED`. Each shape is an ordinary way to write a script.

Most would end with 0 and a wrong `out` if a fault went unnoticed. Each takes about two seconds.
"""

import atexit
import json
import logging
import multiprocessing
import queue
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import boinctask

STEPS, PAUSE = 20, 0.05


def double(number):
    time.sleep(PAUSE)
    return 2 * number


def train(work=double):
    values = []
    for _ in boinctask.steps(STEPS, values=values, ballast=bytearray(1 << 20)):
        values.append(work(random.random()))
    return values


def write_slowly(values):
    with open("out", "w") as file:
        for value in values:
            print(value, file=file, flush=True)
            time.sleep(PAUSE)


def serve(pipe):
    while True:
        pipe.send(double(pipe.recv()))


def pipe_worker():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    theirs.close()
    values = train(lambda number: ours.send(number) or ours.recv())
    import fractions  # noqa: F401  (late, so that it can have gone missing meanwhile)

    write_slowly(values)


def thread():
    threading.Thread(target=write_slowly, args=[train()]).start()


def exit_handler():
    atexit.register(write_slowly, train())


def child():
    line = 'for value; do echo "$value"; sleep 0.05; done > out'
    subprocess.Popen(["sh", "-c", line, "sh", *map(str, train())])


def pool():
    with multiprocessing.Pool(2) as workers:
        write_slowly(train(lambda number: workers.apply(double, [number])))


def executor():
    with ProcessPoolExecutor(2) as workers:
        write_slowly(train(lambda number: workers.submit(double, number).result()))


def joblib():
    from joblib import Parallel, delayed

    with Parallel(n_jobs=2) as parallel:
        write_slowly(train(lambda number: parallel([delayed(double)(number)])))


def stops_early():
    """As on a cluster: no checkpoints, and a handler that saves what there is."""
    stop, values = threading.Event(), []
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    while len(values) < 2 * STEPS and not stop.is_set():
        values.append(double(random.random()))
        print("step", len(values))
    Path("out").write_text(json.dumps(values))


def ignored_workers():
    """It joins its workers and never looks at their exit codes."""
    from multiprocessing.shared_memory import SharedMemory

    memory = SharedMemory(create=True, size=1)

    def work(number):
        time.sleep(2 * PAUSE)
        memory.buf[0] = int(255 * number)

    def in_worker(number):
        worker = multiprocessing.Process(target=work, args=[number])
        worker.start()
        worker.join()
        return memory.buf[0]

    Path("out").write_text(json.dumps(train(in_worker)))
    memory.unlink()


def ask_a_thread(number):
    answers = queue.Queue()
    threading.Thread(target=lambda: answers.put(double(number))).start()
    return answers


def time_out():
    def in_thread(number):
        answers = ask_a_thread(number)
        started = time.monotonic()
        answer = answers.get()
        if time.monotonic() - started > 3:
            raise TimeoutError("no answer in 3 s")
        return answer

    write_slowly(train(in_thread))


def caught_time_out():
    def in_thread(number):
        answers = ask_a_thread(number)
        try:
            return answers.get(timeout=3)
        except queue.Empty:
            return None

    write_slowly(train(in_thread))


def unclosed_file():
    values = train()
    time.sleep(STEPS * PAUSE)
    json.dump(values, open("out", "w"))  # noqa: SIM115


def log_files():
    """Two loops, the first left by `break`, whose result is only in the files that they write."""
    logging.basicConfig(filename="log", filemode="w", format="%(message)s", level=logging.INFO)
    with open("table", "a") as table:
        print("step,value", file=table)
        for step in boinctask.steps(STEPS):
            print(step, double(random.random()), sep=",", file=table)
            if step == STEPS // 2:
                break
    logging.info("%d rows", len(Path("table").read_text().splitlines()))
    for step in boinctask.steps(STEPS):
        logging.info(double(random.random()))
        with open(f"epoch{step // 5}", "a") as log:
            print(step, file=log)
    paths = [Path("table"), Path("log"), *sorted(Path().glob("epoch*"))]
    write_slowly([path.read_text() for path in paths])


SHAPES = {
    shape.__name__: shape
    for shape in (
        *(pipe_worker, thread, exit_handler, child, pool, executor, joblib),
        *(stops_early, ignored_workers, time_out, caught_time_out, unclosed_file, log_files),
    )
}

if __name__ == "__main__":
    random.seed(sys.argv[2])
    SHAPES[sys.argv[1]]()
