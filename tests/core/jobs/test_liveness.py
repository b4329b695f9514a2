import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

from airflow_provider_ariadne.core.jobs import liveness
from airflow_provider_ariadne.core.storage.storage import Storage

HOLDER = """
import sys
from airflow_provider_ariadne.core.jobs import liveness
from airflow_provider_ariadne.core.storage.storage import Storage
with liveness.signal_alive(Storage(), sys.argv[1]):
    print(flush=True)
    sys.stdin.read()
"""


def test_it_is_released_when_its_holder_is_killed(tmp_path):
    url, pipe = str(tmp_path / "liveness"), subprocess.PIPE
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen([sys.executable, "-c", HOLDER, url], stdin=pipe, stdout=pipe) as task,
    ):
        task.stdout.readline()
        waiting = pool.submit(liveness.wait_for_task_end, Storage(), url)
        assert not wait([waiting], timeout=0.2).done
        task.kill()
        assert wait([waiting], timeout=60).done
