"""Turned boxes, wrong sizes and turned photos."""

import math

import pytest
from box_sets import BOX, boxes, coco_file, image, loaded, thing, write, xml

import headrace as hr
from headrace.sources import box_list, coco, voc, yolo
from headrace.vision import Load, Resize

# BOX, of 30 by 40, when its sides become 0.8 * 30 + 0.6 * 40 and 0.6 * 30 + 0.8 * 40.
DEGREES, AROUND = math.degrees(math.atan2(3, 4)), [1, 15, 49, 65]
# BOX of the stored pixels, in the upright image.
QUARTER_TURNED, HALF_TURNED = [40, 10, 80, 40], [160, 40, 190, 80]


@pytest.fixture(autouse=True)
def beside_an_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image("a.jpg")


def as_voc(box=BOX, size=(200, 100), **options):
    xml("a.xml", thing(box=box), size=size)
    return voc(".", **options)


def as_coco(box=BOX, size=(200, 100), **options):
    bbox = [*box[:2], box[2] - box[0], box[3] - box[1]]
    return coco(coco_file("a.json", [{"bbox": bbox}], size=size), **options)


def as_list(box=BOX, size=(200, 100), **options):
    row = ",".join(map(str, (*size, *box)))
    return box_list(write("list", f"path,image_width,image_height,x1,y1,x2,y2\na.jpg,{row}"), **options)


stating_sources = pytest.mark.parametrize("source", [as_voc, as_coco, as_list])


@pytest.mark.parametrize(
    ("angle", "shape", "expected"),
    [
        (DEGREES, [], AROUND),
        (str(360 - DEGREES), [[10, 20, 40, 20, 40, 60, 10, 60]], AROUND),
        (180, [], BOX),
        ("left", [], BOX),
        (DEGREES, {"counts": [], "size": [100, 200]}, BOX),
        (DEGREES, [[10, 30, 25, 20, 40, 60]], BOX),
    ],
)
def test_cvat_rotation_in_coco(angle, shape, expected):
    file = coco_file("a.json", [{"attributes": {"rotation": angle}, "segmentation": shape}])
    assert (boxes(coco(file)[0]), boxes(coco(file, angles="ignore")[0])) == ([expected], [BOX])


def test_turned_boxes_in_voc_may_stick_out():
    rotation = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>".format
    own = f"<cx>25</cx><cy>40</cy><w>30</w><h>40</h><angle>{math.radians(DEGREES)}</angle>"
    things = thing(more=rotation(DEGREES)), thing(box=[20, 0, 180, 10], more=rotation(90))
    xml("a.xml", *things, f"<object><name>cat</name><robndbox>{own}</robndbox></object>")
    assert boxes(voc(".")[0]) == [AROUND, [95, 0, 105, 85], AROUND]


@pytest.mark.parametrize(("angles", "angle"), [("degrees", DEGREES), ("radians", -math.radians(DEGREES))])
def test_an_angle_in_no_known_unit_needs_one(angles, angle):
    xml("a.xml", thing(inside=f"<angle>{angle}</angle>"))
    write("a.txt", f"0 .125 .4 .15 .4 {angle}")
    write("list", f"path,label,x,y,w,h,rotation\na.jpg,cat,10,20,30,40,{angle}")
    for source, path in ((voc, "."), (yolo, "."), (box_list, "list")):
        with pytest.raises(ValueError, match=r'line [12]: .* pass angles="degrees"'):
            source(path)
        assert [boxes(source(path, angles=way)[0]) for way in (angles, "ignore")] == [[AROUND], [BOX]]


def test_yolo_corners_of_turned_boxes():
    write("a.txt", "0 .5 -.2 .7 .2 .6 .4 .4 0\n")
    assert boxes(yolo(".")[0]) == [[80, 0, 140, 40]]
    write("a.txt", "0 .3 .3 .5 .5 .4 .55 .2 .35\n")  # its last two corners would pass for key points
    assert boxes(yolo(".")[0]) == [[40, 30, 100, 55]]
    write("a.txt", "0 50 20 70 20 70 40 50 40\n")
    with pytest.raises(ValueError, match="lies well outside"):
        yolo(".")


@stating_sources
def test_a_wrong_size_is_that_samples_error_until_it_is_settled(source):
    for box, size in ((BOX, (400, 50)), ([10, 20, 190, 60], (100, 50))):
        found = source(box if size[0] == 100 else [20, 10, 80, 30], size)
        with pytest.raises(ValueError, match=rf"a\.jpg is 200x100, .* says {size[0]}x50.* wrong_size="):
            loaded(found)
    assert loaded(source([20, 10, 80, 30], (400, 50), wrong_size="scale")) == [BOX]
    assert loaded(source([10, 20, 203, 60], (100, 50), wrong_size="ignore")) == [[10, 20, 200, 60]]
    assert loaded(source(size=(0, 0))) == loaded(source(wrong_size="scale")) == [BOX]
    with pytest.raises(ValueError, match="may have been turned"):
        loaded(source(size=(100, 200), wrong_size="scale"))


def test_only_the_sample_with_the_wrong_size_is_dropped():
    image("b.jpg")
    xml("b.xml", thing())
    pipeline = as_voc(size=(300, 300)).map(Load())
    assert [sample["image_id"] for sample in hr.Loader(pipeline, on_error="drop")] == ["b"]


def test_pixels_that_were_resized_before_are_no_wrong_size():
    def halved(record):
        return record | {"image": Load(Resize(50))(record["path"])["image"], "boxes": record["boxes"] / 2}

    assert loaded(as_voc().map(halved)) == [[5, 10, 20, 30]]
    assert loaded(as_voc().map(Load(Resize(50))).cache("cache")) == [[5, 10, 20, 30]]


@stating_sources
def test_a_stated_size_tells_the_frame_of_a_quarter_turn(source):
    image("a.jpg", orientation=6)
    assert loaded(source(size=(100, 200))) == loaded(source(upright_boxes=True)) == [BOX]
    assert loaded(source()) == loaded(source(size=(100, 200), upright_boxes=False)) == [QUARTER_TURNED]
    assert loaded(source([10, 20, 40, 104], upright_boxes=True)) == [[10, 20, 40, 104]]
    assert loaded(source([20, 40, 80, 120], (200, 400), wrong_size="scale", upright_boxes=True)) == [BOX]
    with pytest.raises(ValueError, match="Pass upright_boxes= to the source"):
        loaded(source(), upright_boxes=True)


@stating_sources
@pytest.mark.parametrize(
    ("orientation", "size", "stored"), [(3, (200, 100), HALF_TURNED), (6, (0, 0), QUARTER_TURNED)]
)
def test_boxes_that_may_be_in_either_frame_are_refused(source, orientation, size, stored):
    image("a.jpg", orientation=orientation)
    with pytest.raises(ValueError, match=r"a\.jpg is stored turned or mirrored.* upright_boxes=True"):
        loaded(source(size=size))
    assert [loaded(source(size=size, upright_boxes=said)) for said in (True, False)] == [[BOX], [stored]]


def test_a_photo_without_boxes_is_not_in_doubt():
    image("b.jpg", orientation=3)
    xml("b.xml")
    assert loaded(as_voc(), 1) == loaded(box_list(write("list", "a.jpg\t0\t1,2,30,40\nb.jpg")), 1) == []


def test_boxes_that_fit_one_frame_settle_the_set_unless_others_disagree():
    for name, orientation in (("a.jpg", 3), ("b.jpg", 6), ("c.jpg", 6)):
        image(name, orientation=orientation)
    first, tall, wide = "a.jpg\t0\t10,20,40,60\n", "b.jpg\t0\t1,2,30,190\n", "c.jpg\t0\t1,2,190,30\n"
    assert [loaded(box_list(write("list", first + other))) for other in (tall, wide)] == [
        [BOX],
        [HALF_TURNED],
    ]
    for others in (tall + wide, tall + "b.jpg\t0\t1,2,300,300\n"):
        with pytest.raises(ValueError, match=r"line 1: .*a\.jpg is stored turned"):
            box_list(write("list", first + others), bad_boxes="clip")


def test_records_of_your_own_on_a_turned_photo():
    image("a.jpg", orientation=6)
    own = hr.Pipeline([{"path": "a.jpg", "boxes": [box]} for box in (BOX, [10, 20, 40, 190])])
    with pytest.raises(ValueError, match=r"a\.jpg is stored turned"):
        loaded(own)
    assert [loaded(own, upright_boxes=said) for said in (True, False)] == [[BOX], [QUARTER_TURNED]]
    assert loaded(own, 1) == [[10, 20, 40, 190]]
