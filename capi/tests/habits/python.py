"""Python as the host, through ctypes. usage: BUILT=DIRECTORY python.py SCENARIO"""

import ctypes
import faulthandler
import multiprocessing
import os
import sys
import threading
import time
from ctypes import byref, c_int64, c_uint64, c_void_p

BUILT = os.environ["BUILT"]
TRAP, TIMEOUT = "error 0", "error 1"
NANOSECONDS = 0


class Guest:
    def __init__(self, library="libhalite.so", timeout=None):
        self.api = api = ctypes.CDLL(f"{BUILT}/lib/{library}")
        for name in "module_open module_export config_new instance_new instance_reset call callback_new".split():
            getattr(api, f"halite_{name}").restype = c_void_p
        self.module, self.instance, config = c_void_p(), c_void_p(), c_void_p(api.halite_config_new())
        assert not api.halite_module_open(f"{BUILT}/library".encode(), byref(self.module))
        if timeout:
            api.halite_config_limit(config, NANOSECONDS, c_uint64(int(timeout * 1e9)))
        while error := api.halite_instance_new(self.module, config, byref(self.instance)):
            assert self.describe(error) == TIMEOUT

    def describe(self, error):
        return f"error {self.api.halite_error_get_kind(c_void_p(error))}"

    def call(self, name, argument=0):
        function, result = c_uint64(), c_int64()
        assert not self.api.halite_module_export(self.module, name.encode(), byref(function))
        if error := self.api.halite_call(self.instance, function, b"l:l", byref(c_int64(argument)), byref(result)):
            assert not self.api.halite_instance_reset(self.instance)
            return self.describe(error)
        return result.value

    def callback(self, function):
        self.function, callback = ctypes.CFUNCTYPE(c_void_p, *[c_void_p] * 4)(function), c_void_p()
        assert not self.api.halite_callback_new(self.instance, b"l:l", self.function, None, None, byref(callback))
        return self.api.halite_callback_address(callback)


def scenario_faulthandler_comes_and_goes_after_the_library():
    guest = Guest()
    for change in [faulthandler.enable, faulthandler.disable, faulthandler.enable]:
        change()
        guest.api.halite_secure_signal_handlers()
        assert [guest.call(name) for name in ["crash", "read_null", "overflow_stack"]] == [TRAP] * 3


def scenario_two_extensions_each_have_a_copy():
    guests = [Guest(library, timeout=0.02) for library in ["libhalite.so", "libsecond.so"]]
    assert [guest.call("spin") for guest in guests * 2] == [TIMEOUT] * 4


def spin(_):
    return inherited.call("spin")


def scenario_a_pool_of_forked_workers_gets_timeouts():
    global inherited
    inherited = Guest(timeout=0.02)
    assert spin(0) == TIMEOUT
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(spin, range(4)) == [TIMEOUT] * 4


def scenario_the_interpreter_exits_while_a_daemon_thread_is_in_a_callback():
    guest, has_entered = Guest(), threading.Event()
    function = guest.callback(lambda *_: has_entered.set() or time.sleep(0.0001))

    def keep_calling():
        while True:
            guest.call("call_back", function)

    threading.Thread(target=keep_calling, daemon=True).start()
    has_entered.wait()
    # The interpreter ends such a thread when it next wakes, so the process has to last until then.
    libc = ctypes.CDLL(None)
    libc.__cxa_atexit(libc.usleep, c_void_p(100_000), None)


globals()[f"scenario_{sys.argv[1]}"]()
