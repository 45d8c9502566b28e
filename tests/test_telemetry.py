import os
import subprocess
import sys

import pytest

WATCH = """if True:
    import os, sys
    def note(event, arguments):
        if event == "import" and arguments[0] == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)  # before it starts, so that nothing is sent
    sys.addaudithook(note)
    import trtsurgeon
    import onnxruntime"""


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_it_is_off_before_onnxruntime_is_imported_unless_the_user_chose(given, seen):
    others = {name: text for name, text in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    printed = subprocess.check_output([sys.executable, "-c", WATCH], env=others | given, text=True)
    assert printed.strip() == seen
