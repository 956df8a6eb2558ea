import subprocess
import time

import numpy as np
import psutil
import pytest
from footage import as_bytes, command, make, play, scene
from PIL import Image

pytestmark = pytest.mark.slow


def launch(folder, processes, line):
    call = command(folder, *line.split(), "--codec", "ffv1")
    if processes > 1:
        here = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--standalone"]
        call["args"][1:1] = ["-m", "torch.distributed.run", *here, f"--nproc-per-node={processes}"]
    call["env"] |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(**call)


@pytest.mark.skipif(not psutil.LINUX, reason="names Linux's loopback interface")
@pytest.mark.parametrize("job", ["upscale", "restore", "edit"])
def test_two_processes_give_the_frames_of_one_and_survive_losing_one(tmp_path, models, job, capfd):
    frames = as_bytes(scene(800 if job == "upscale" else 40, 16, 16))
    make(tmp_path / "in.mkv", frames, "ffv1", "bgr0")
    Image.fromarray(255 - frames[0]).save(tmp_path / "edit.png")
    sampling = f"--models {models} --store {{0}} --steps 2 --guidance 1 --tile-size 64x64"
    sampling += " --device cpu"
    options = {
        "upscale": "",
        "restore": f"{sampling} --preset accelerated",
        "edit": f"{sampling} --keyframe 0=edit.png 39=edit.png --depth in.mkv",
    }
    line = f"{job} in.mkv {{0}}.mkv {options[job]}"
    piece = "damvsr-unfinished/*/*.segment" if job == "upscale" else f"two/{'?' * 64}.clip"

    with launch(tmp_path, 2, line.format("two")) as launcher:
        while not any(tmp_path.glob(piece)):
            assert launcher.poll() is None
            time.sleep(0.02)
        workers = psutil.Process(launcher.pid).children()
        next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
    assert launcher.returncode and not (tmp_path / "two.mkv").exists()

    kept = {path: path.stat().st_ino for path in tmp_path.glob(piece)}
    capfd.readouterr()
    assert launch(tmp_path, 2, line.format("two")).wait() == 0
    if job == "upscale":
        assert "Resuming at frame" in capfd.readouterr().err
    else:  # one of each of the three clips, so both processes named them alike
        assert len(list(tmp_path.glob(piece))) == 3
        assert kept == {path: path.stat().st_ino for path in kept}
    assert launch(tmp_path, 1, line.format("one")).wait() == 0
    assert np.array_equal(play(tmp_path / "two.mkv").frames, play(tmp_path / "one.mkv").frames)
    assert not (tmp_path / "damvsr-unfinished").exists()
