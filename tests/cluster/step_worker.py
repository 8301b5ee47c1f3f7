"""One of two ranks, which runs every scenario of `step_scenarios`: python step_worker.py FRAMEWORK FOLDER"""

import faulthandler
import gc
import json
import os
import sys
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from cluster import step_scenarios
from cluster.step_kit import RankKit
from support import wait_until

faulthandler.dump_traceback_later(240, exit=True)  # says where a rank hangs
kit = RankKit(sys.argv[1])
kit.optimizer(kit.mlp())  # torch imports much for its first one
gc.freeze()  # which makes the retries' collections quick
report = {}
try:
    for name, scenario in step_scenarios.of(kit.name).items():
        print("scenario", name, flush=True)
        scenario(kit)
        report[name] = "passed"
except Exception:
    report[name] = traceback.format_exc()  # the ranks may be out of step now, so nothing more can be run
folder = Path(sys.argv[2])
(folder / f"{kit.rank}.json").write_text(json.dumps(report))
if report[name] == "passed":  # the other rank may still be reading from this one
    wait_until((folder / f"{1 - kit.rank}.json").exists, 60)
os._exit(0)  # torch can abort while it takes gloo's threads down
