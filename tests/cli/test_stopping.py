import subprocess
import sys

PROGRAM = """
import signal, time
from damm.cli.stopping import Stopped, stop_on_signals

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

stop_on_signals()
try:
    Finalised()
    time.sleep(20)
except Stopped as stop:
    signal.raise_signal(signal.SIGTERM)
    print("saved after", stop.number)
"""


def test_a_signal_inside_a_finaliser_still_stops_and_a_second_spares_the_saving():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "saved after 15\n", "")
