from tests.core_ns.captures import editing, parse, refused, tiny


def numbers(outputs):
    return [int(path.stem.split("_")[1]) for path in outputs.image_filenames]


def test_every_eighth_by_name(folder):
    assert numbers(parse(folder)) == [1, 2, 3, 4, 5, 6, 7, 9]
    for split in ("val", "test"):
        assert numbers(parse(folder, split)) == [0, 8]
        assert parse(folder, split).metadata["held_out"]
    assert numbers(parse(folder, "test", eval_interval=4)) == [0, 4, 8]


def test_training_on_all_marks_the_stand_ins_and_keeps_the_frame(folder):
    outputs = parse(folder, "test", train_on_all=True)
    assert numbers(outputs) == numbers(parse(folder, train_on_all=True)) == list(range(10))
    assert outputs.metadata["held_out"] is False
    assert outputs.dataparser_scale == parse(folder).dataparser_scale


def test_lists_in_the_json(folder):
    with editing(folder) as content:
        content["test_filenames"] = ["images\\frame_00005.png"]
    assert numbers(parse(folder)) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert numbers(parse(folder, "val")) == [5]
    with editing(folder) as content:
        content["train_filenames"] = [f"images/frame_0000{number}.png" for number in (1, 2, 5)]
    assert numbers(parse(folder)) == [1, 2, 5]
    assert parse(folder, "test").metadata["held_out"] is False


def test_the_names_that_ns_process_data_gives_to_evaluation_photos(folder):
    with editing(folder) as content:
        for number, frame in enumerate(content["frames"]):
            name = f"images/frame_{'eval' if number in (3, 4) else 'train'}_{number}.png"
            (folder / frame["file_path"]).rename(folder / name)
            frame["file_path"] = name
    assert [path.stem for path in parse(folder, "test").image_filenames] == ["frame_eval_3", "frame_eval_4"]
    assert len(parse(folder).image_filenames) == 8


def test_blender_with_no_val_or_test_file(tmp_path):
    folder = tiny(tmp_path, "orbit")
    (folder / "transforms_test.json").unlink()
    assert parse(folder, "test").image_filenames == [folder / "val/r_0.png"]
    (folder / "transforms_val.json").unlink()
    assert numbers(parse(folder)) == numbers(parse(folder, "test")) == list(range(10))
    assert parse(folder, "test").metadata["held_out"] is False


def test_too_few_views(folder):
    with editing(folder) as content:
        del content["frames"][3:]
    with refused("transforms.json", "too few views: 2", "--train-on-all True"):
        parse(folder)
    assert numbers(parse(folder, train_on_all=True)) == [0, 1, 2]
