import builtins

import pytest
import tyro
import yaml
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManagerConfig

from core_ns.capture.readers import recognise
from core_ns.dataparser import CaptureDataParserConfig, LLFFDataParserConfig
from core_ns.demo import cache
from tests.core_ns.captures import convert_to_colmap, editing, parse, refused, tiny


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache.platformdirs, "user_cache_dir", lambda name: str(tmp_path / name))
    monkeypatch.setattr(cache, "write_demo_capture", tiny)
    return tmp_path / "fastfields"


def test_no_data_gives_the_demo_and_a_config_that_travels(cache_folder, monkeypatch):
    config = CaptureDataParserConfig(demo="forward")
    first = config.setup().get_dataparser_outputs()
    assert first.image_filenames[0] == cache_folder / f"demo-forward-v{cache.VERSION}/images/frame_00001.png"
    assert cache_folder.parent.name not in yaml.dump(config)
    monkeypatch.setattr(cache, "write_demo_capture", None)
    assert config.setup().get_dataparser_outputs().image_filenames == first.image_filenames


def test_a_failed_demo_leaves_nothing(cache_folder, monkeypatch):
    def fill_disk(folder, kind):
        tiny(folder)
        raise OSError("No space left on device")

    monkeypatch.setattr(cache, "write_demo_capture", fill_disk)
    with refused(str(cache_folder), "No space left"):
        cache.cached_demo("orbit")
    assert not list(cache_folder.iterdir())


def test_both_parsers_are_subcommands():
    def parser_for(*args):
        default = VanillaDataManagerConfig(dataparser=CaptureDataParserConfig())
        markers = tyro.conf.SuppressFixed[tyro.conf.FlagConversionOff[VanillaDataManagerConfig]]
        return tyro.cli(markers, default=default, args=args).dataparser

    assert parser_for() == CaptureDataParserConfig()
    assert parser_for("auto-data", "--train-on-all", "True") == CaptureDataParserConfig(train_on_all=True)
    assert parser_for("llff-data") == LLFFDataParserConfig()


def test_a_processed_folder_is_read_once_and_left_alone(tmp_path, monkeypatch):
    """Older releases of ns-process-data wrote no point cloud, which makes the stock parser prompt and rewrite."""
    text = (tiny(tmp_path) / "transforms.json").read_text()
    (convert_to_colmap(tmp_path, "colmap/sparse/0") / "transforms.json").write_text(text)
    with editing(tmp_path) as content:
        del content["ply_file_path"]
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    monkeypatch.setattr(builtins, "input", None)
    parser = CaptureDataParserConfig(data=tmp_path).setup()
    assert len(parser.get_dataparser_outputs("train").cameras) == 8
    monkeypatch.setattr(recognise, "read_capture", None)
    assert len(parser.get_dataparser_outputs("test").cameras) == 2
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_no_capture(tmp_path):
    with refused(str(tmp_path), "is not a capture", "ns-camp poses"):
        parse(tmp_path)
    with refused("typo does not exist"):
        parse(tmp_path / "typo")
    with refused("poses_bounds.npy", "No such file"):
        LLFFDataParserConfig(data=tmp_path).setup().get_dataparser_outputs()
