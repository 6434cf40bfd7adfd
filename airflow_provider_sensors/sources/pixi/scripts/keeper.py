"""
Runs one command for ``process.Process``, and kills all that it started when the command or the keeper's parent ends.

Standard input is a socket to the parent. The command and its settings arrive on it as one line of JSON, and the exit
code goes back on it. When the parent closes the socket, or is killed, the keeper kills the command. Only on Linux does
the keeper also find the processes that have left the command's process group.
"""

import _thread
import contextlib
import json
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    # The keeper starts without site-packages, which is quicker. It needs the parent's import path only for psutil.
    command, variables, stdout, scratch, sys.path[:] = json.loads(input())
    if sys.platform == "linux":  # Adopt orphans, so that a daemon is found although it has left the process group.
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        code = run(command, variables, stdout)
    except (OSError, ValueError) as error:
        print(f"Cannot run {command[0]}: {error}", file=sys.stderr)
        code = 127
    # The children of each process that dies are handed to the keeper, so it kills until it has no child left.
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                kill_descendants(os.getpid())
                os.wait()
    if scratch:
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.write(0, b"%d" % code)
    os._exit(0)


def run(command: list[str], variables: dict[str, str], stdout: int) -> int:
    """Run the command in a process group of its own, and return its exit code."""
    child = os.posix_spawn(
        command[0],
        command,
        variables,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, stdout, 1)],
        setpgroup=0,
        setsigdef=[signal.SIGPIPE],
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
    while (ended := os.wait())[0] != child:  # Adopted orphans end here too.
        pass
    stop()
    return os.waitstatus_to_exitcode(ended[1])


def kill_descendants(pid: int) -> None:
    import psutil

    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    main()
