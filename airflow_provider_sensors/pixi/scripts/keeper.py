"""
Runs one command, and sees to it that nothing that the command started outlives it or the keeper's parent.

Standard input is a socket to the parent. The job arrives on it, the command's exit code goes back on it, and its
end, which a killed parent brings about too, stops the command.
"""

import _thread
import contextlib
import marshal
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    job = marshal.load(sys.stdin.buffer)
    sys.path[:] = job["sys.path"]
    if sys.platform == "linux":  # Adopt orphans, so that a daemon is found although it has left the process group.
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        code = run(job["command"], job["variables"], job["stdout"])
    except (OSError, ValueError) as error:
        print(f"Cannot run {job['command'][0]}: {error}", file=sys.stderr, flush=True)
        code = 127
    sweep()
    if job["scratch"]:
        import shutil

        shutil.rmtree(job["scratch"], ignore_errors=True)
    with contextlib.suppress(OSError):
        os.write(0, b"%d" % code)
    os._exit(0)


def run(command: list[str], variables: dict[str, str], stdout: int) -> int:
    child = os.posix_spawn(
        command[0],
        command,
        variables,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, stdout, 1)],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE,),
    )

    def stop(*_: object) -> None:
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)

    def stop_with_parent() -> None:
        with contextlib.suppress(OSError):
            os.read(0, 1)
        stop()

    signal.signal(signal.SIGTERM, stop)
    _thread.start_new_thread(stop_with_parent, ())
    while (ended := os.wait())[0] != child:
        pass
    stop()
    return os.waitstatus_to_exitcode(ended[1])


def sweep() -> None:
    """Kill children until there is none. Each death hands the children of the dead to this process."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                import psutil

                for process in psutil.Process().children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        process.kill()
                os.wait()


if __name__ == "__main__":
    main()
