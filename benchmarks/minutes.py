"""How near a run comes to its `minutes=`, timed from outside the command. It needs an idle machine.

python benchmarks/minutes.py DATA MINUTES [SETTING ...]
"""

import json
import subprocess
import sys
import tempfile
import time

if __name__ == "__main__":
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    data, minutes, *settings = sys.argv[1:]
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "heedful", "train", f"data={data}", f"out={out}"]
        began = time.monotonic()
        done = subprocess.run(
            [*command, f"minutes={minutes}", *settings], check=True, stdout=subprocess.PIPE
        )
        taken = (time.monotonic() - began) / 60
    figures = {"minutes": round(taken, 2), "of_the_budget": round(taken / float(minutes), 3)}
    print(json.dumps(figures | {"steps": json.loads(done.stdout)["steps"]}))
