"""Many checks on one event loop."""

import asyncio
import threading

from airflow_provider_sensors.common.serializable import pack
from airflow_provider_sensors.runtime.triggers.check import CheckTrigger
from airflow_provider_sensors.runtime.waiting.check import Check, PollResult, Timer
from airflow_provider_sensors.runtime.waiting.stored import store_check
from airflow_provider_sensors.runtime.waiting.wait import Wait


class Hung(Check):
    def __init__(self):
        self.interrupted = threading.Event()

    def poll(self, wait):
        self.interrupted.wait(600)
        return PollResult("interrupted")

    def interrupt(self):
        self.interrupted.set()


async def event_of(check):
    trigger = CheckTrigger(store_check(pack(check)), Wait(poke_interval=60).dumps(), pause=0)
    return [event async for event in trigger.run()]


def test_hung_and_cancelled_looks_leave_the_others_their_turn():
    async def crowd():
        hung = [asyncio.create_task(event_of(Hung())) for _ in range(60)]
        for task in hung[::2]:  # Some in their turn, some in line for it, and some past it.
            await asyncio.sleep(0.003)
            task.cancel()
        events = await asyncio.wait_for(asyncio.gather(*(event_of(Timer()) for _ in range(10))), 120)
        return [len(each) for each in events], [task.done() for task in hung[1::2]]

    for _ in range(2):  # A new loop has turns of its own.
        assert asyncio.run(crowd()) == ([1] * 10, [False] * 30)


class HungOnAFolder(Check):
    entered, released = threading.Event(), threading.Event()

    def __init__(self, path):
        self.path = path

    def folder(self):
        return self.path

    def poll(self, wait):
        self.entered.set()
        self.released.wait(600)
        return PollResult("released")


def test_an_abandoned_look_gives_up_its_folder_watch(tmp_path):
    async def abandon():
        before = set(threading.enumerate())
        task = asyncio.create_task(event_of(HungOnAFolder(str(tmp_path))))
        await asyncio.to_thread(HungOnAFolder.entered.wait, 60)
        task.cancel()
        return [thread for thread in set(threading.enumerate()) - before if thread.name == "folder-watch"]

    [watch] = asyncio.run(abandon())
    watch.join(60)
    assert not watch.is_alive()
    HungOnAFolder.released.set()
