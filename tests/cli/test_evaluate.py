import json

import numpy as np
import pytest
import torch
from footage import psnr, scene

from damvsr.cli.main import main
from damvsr.eavsr_core.checkpoint import BUNDLED, bundled_model
from damvsr.video_core.data.datasets import pairs_in
from damvsr.video_core.media.images import save_still
from damvsr.video_core.ops.downscale import decimate, downscale, to_8_bits

TRUTH = to_8_bits(scene(12, 32, 48) * 0.9)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("TORCH_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))


def write(folder, clip):
    for index, frame in enumerate(clip):
        save_still(frame, folder / f"{index:05}.png")


def scores(capsys, line):
    assert main(["evaluate", *line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_folders_are_matched_by_name_and_averaged_by_video(tmp_path, capsys):
    for name, frames, levels in (("a", 2, 3), ("b", 6, 15)):
        write(tmp_path / "truth" / name, TRUTH[:frames])
        write(tmp_path / "made" / name, TRUTH[:frames] + levels / 255)
    each = [20 * np.log10(255 / levels) for levels in (3, 15)]
    found = scores(capsys, "made --truth truth --protocol dam-vsr")
    assert [video["psnr"] for video in found["videos"].values()] == pytest.approx(each, abs=1e-3)
    assert found["values"]["psnr"] == pytest.approx(np.mean(each), abs=1e-3)
    assert (list(found["values"]), list(found["skipped"])) == (["psnr", "ssim", "ewarp"], ["lpips"])
    assert main(["evaluate", "made", "--truth", "truth"]) == 0
    assert f"mean  {np.mean(each):.2f}" in capsys.readouterr().out
    assert list(scores(capsys, "made/a")["values"]) == ["ewarp", "pulse"]


def test_a_result_is_set_against_its_source_frame_by_frame(tmp_path, capsys):
    made = TRUTH.repeat_interleave(2, 1).repeat_interleave(2, 2)
    made[7, :24, :24] = 1
    write(tmp_path / "small", TRUTH)
    write(tmp_path / "made", made)
    found = scores(capsys, "made --source small")
    strays = found["frames"]["made"]["stray"]
    assert len(strays) == 12 and strays[7] == found["values"]["stray"] > 3 * sorted(strays)[-2]
    assert main(["evaluate", "made", "--source", "small"]) == 0
    assert f"Stray: {strays[7]:.2f} at frame 7" in capsys.readouterr().out


def test_acutance_and_speckle_are_reported_with_a_source_and_not_with_a_truth(tmp_path, capsys):
    write(tmp_path / "source", TRUTH[:2])
    write(tmp_path / "result", TRUTH[:2] / 2)
    values = scores(capsys, "result --source source")["values"]
    assert values["acutance"] == pytest.approx(0.5, abs=0.01) and values["speckle"] > 0
    assert main(["evaluate", "result", "--source", "source", "--metrics", "acutance"]) == 0
    assert capsys.readouterr().out == f"Acutance: {values['acutance']:.4f}\n"
    assert scores(capsys, "result")["skipped"]["speckle"] == "it needs the source"
    report = scores(capsys, "result --truth source")
    assert not {"acutance", "speckle"} & {*report["values"], *report["skipped"]}


def test_realvsr_runs_the_model_on_decimated_chunks_of_ten(tmp_path, capsys, inference):
    for side, clip in (("LR_test", TRUTH * 0.98), ("HR_test", TRUTH)):
        write(tmp_path / side / "016", clip)
    small = to_8_bits(decimate(to_8_bits(TRUTH * 0.98).permute(0, 3, 1, 2), 2))
    made = torch.cat([bundled_model(2)(chunk[None])[0] for chunk in small.split(10)])
    expected = np.mean(list(map(psnr, to_8_bits(made).permute(0, 2, 3, 1), TRUTH)))
    found = scores(capsys, ". --protocol realvsr --model bundled")
    assert found["values"]["psnr"] == pytest.approx(expected, abs=2e-3)


def test_vid4_downscales_the_truth_for_the_model(tmp_path, capsys, inference):
    write(tmp_path / "set" / "city", TRUTH[:3])
    small = to_8_bits(downscale(TRUTH[:3].permute(0, 3, 1, 2), 4))
    write(
        tmp_path / "made" / "city", bundled_model(4, "faithful")(small[None])[0].permute(0, 2, 3, 1)
    )
    expected = scores(capsys, "made --truth set --protocol vid4")["values"]
    found = scores(capsys, "set --protocol vid4 --model faithful")["values"]
    assert found == pytest.approx(expected, abs=2e-3)


def test_mvsr4x_is_split_by_its_list(tmp_path):
    for name in ("001", "002", "003"):
        for side in ("wide", "tele"):
            write(tmp_path / side / name, TRUTH[:1])
    np.save(tmp_path / "test_mvsr4x.npy", ["003_00000.png"])
    (tmp_path / "test.txt").write_text("001\n")
    splits = ([path.name for path, _ in pairs_in(tmp_path, each)] for each in ("train", "test"))
    assert list(splits) == [["002"], ["001", "003"]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.mp4", "missing.mp4"),
        ("set --truth other", "nothing to match"),
        ("set --truth other/b/00000.png", "not a directory"),
        ("set --protocol vid4", "needs a truth"),
        ("set --model bundled", "one of the protocols"),
        ("set --model bundled --truth set", "leave out --truth"),
        ("set --model bundled --protocol mvsr4x", "no test sequences"),
        ("set --model x2 --protocol vid4", "a x4 model"),
    ],
)
def test_a_mistake_gets_one_sentence(tmp_path, capsys, line, cause):
    write(tmp_path / "set" / "a", TRUTH[:1])
    write(tmp_path / "other" / "b", TRUTH[:1])
    (tmp_path / "x2").symlink_to(BUNDLED / "default_x2.safetensors")
    assert main(["evaluate", *line.split()]) == 1
    assert cause in capsys.readouterr().err


def test_realvsrs_test_sequences_are_never_trained_on(tmp_path):
    for name in ("LQ/000", "LQ/016", "GT/000", "GT/016", "LQ_test/016", "GT_test/016"):
        write(tmp_path / name, TRUTH[:1])
    assert [path.name for path, _ in pairs_in(tmp_path, "train")] == ["000"]


def test_a_partial_or_mixed_folder_is_not_scored_silently(tmp_path, capsys):
    for name in ("made/a", "truth/a", "truth/b", "made/a/preview"):
        write(tmp_path / name, TRUTH[:2])
    assert main(["evaluate", "made", "--truth", "truth"]) == 0
    assert "Only 1 of the 2 truths" in capsys.readouterr().err
    assert main(["evaluate", "made/a"]) == 1
    assert "holds both frames and 'preview'" in capsys.readouterr().err
