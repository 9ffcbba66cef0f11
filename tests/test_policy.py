import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import samples
from tfpipe.errors import InputError
from tfpipe.views.language import MAX_NESTING, MAX_STEPS, MAX_VIEWS, PRESETS
from tfpipe.views.policy import parse_policy
from tfpipe.views.steps import FILLS, PARAMETERS
from tfpipe.views.strengths import strengths


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("flip", ["identity", "hflip"]),
        ("hflip", ["hflip"]),
        (" HFlip ,\n rotate( -1e1 ) ", ["hflip", "rotate(-10)"]),
        ("rotate([-10, 10]) * hflip", ["rotate(-10) * hflip", "rotate(10) * hflip"]),
        ("vflip, grey * flip", ["vflip", "grey", "grey * hflip"]),
        ("(vflip, grey) * hflip", ["vflip * hflip", "grey * hflip"]),
        ("crop([0, 1], y=[0, 1])", ["crop(0, 0)", "crop(0, 1)", "crop(1, 0)", "crop(1, 1)"]),
        ("shift(0, .5, fill=nearest)", ["shift(y=0.5)"]),
        ("zoom(2, fill=[constant, wrap])", ["zoom(2, fill=0)", "zoom(2, fill=wrap)"]),
        ("repeat(2, noise(0.1))", ["noise(0.1) * key(0)", "noise(0.1) * key(1)"]),
        ("repeat(3, hflip)", ["hflip"]),
        ("maybe(0.3, rotate(uniform(5, -5)))", ["maybe(0.3, rotate(uniform(-5, 5))) * key(0)"]),
        ("my.views:sharpen", ["my.views:sharpen * key(0)"]),
    ],
)
def test_a_policy_lists_its_views(text, names):
    assert parse_policy(text).names == names


def test_presets_have_their_sizes():
    sizes = {"five_crop": 5, "ten_crop": 10, "d4": 8, "affine5": 5}
    assert {name: len(parse_policy(name).views) for name in sizes} == sizes


def test_a_repeated_view_weighs_double_and_a_weightless_one_is_dropped():
    assert parse_policy("flip, hflip, vflip").weights == (0.25, 0.5, 0.25)
    policy = parse_policy("flip, vflip", weights=[0, 3, 1])
    assert (policy.names, policy.weights) == (["hflip", "vflip"], (0.75, 0.25))
    with pytest.raises(InputError, match="1 weights for 2 views"):
        parse_policy("flip", weights=[1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hflp", "Did you mean 'hflip'"),
        ("hflip vflip", "needs ',' or '\\*' at character 7"),
        ("hflip,", "needs a view .* its end"),
        ("(hflip", r"needs '\)'"),
        ("rotate", r"needs its degrees: rotate\(degrees\)"),
        ("rotate(-10, 10)", r"as in rotate\(\[-10, 10\]\)"),
        ("shear(fill=wrap, 10)", "needs its name too"),
        ("rotate(degree=1)", "Did you mean 'degrees'"),
        ("rotate(1, degrees=2)", "twice"),
        ("rotate(nan)", "needs a number"),
        ("rotate(1e999)", "must be from"),
        ("rotate(1, fill=reflct)", "Did you mean 'reflect'"),
        ("zoom(0)", "must be from 0.01 to 100"),
        ("rot90(0.5)", "whole number"),
        ("repeat(0, hflip)", "whole number, 1 or more"),
        ("maybe(2, hflip)", "from 0 to 1"),
        ("maybe(0.5, size(64))", "size cannot be inside maybe"),
        ("__import__('os').remove('x')", "no view '__import__'"),
    ],
)
def test_a_wrong_policy_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_policy(text)


def test_arguments_are_in_a_views_name_which_reads_back():
    policy = parse_policy("m:fog([1, 0.5], kind=Wet) * hflip, m:fog(), m:fog(uniform(0, 1e-9))")
    assert policy.names[0] == "m:fog(1, kind=Wet) * hflip * key(0)"
    assert parse_policy(", ".join(policy.names)) == policy
    assert len(policy.views) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m:fog(a=1, 2)", "needs its name too"),
        ("m:fog(a=1, a=2)", "twice"),
        ("m:fog(1e999)", "too large"),
        ("m:fog(1", "needs ','"),
        (f"m:fog({'[1, 2], ' * 11}1)", "at most 1024 views"),
        ("jpeg(0)", "from 1 to 100"),
    ],
)
def test_wrong_arguments_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_policy(text)


def test_views_that_differ_in_one_number_share_a_curve():
    views = parse_policy("blur([1, 2]) * jpeg([10, 20, 30]), m:fog([1, 2]), noise(0.1)").views
    assert [one and (one.curve, one.value) for one in strengths(views)] == [
        *((f"blur({s}) * jpeg(quality)", q) for s in (1, 2) for q in (10, 20, 30)),
        *(("m:fog(strength)", level) for level in (1, 2)),
        None,
    ]


def test_the_limits_themselves_are_allowed_and_print():
    assert len(parse_policy(f"repeat({MAX_VIEWS}, noise(0.1))").views) == MAX_VIEWS
    nested = "maybe(0.5, " * (MAX_NESTING - 1) + "hflip" + ")" * (MAX_NESTING - 1)
    for text in (nested, "*".join(["noise(0.1)"] * MAX_STEPS)):
        policy = parse_policy(text)
        assert parse_policy(policy.names) == policy


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a cap on memory.")
def test_limits_refuse_under_a_cap_on_memory_and_processor_time():
    script = """
import resource
from tfpipe.errors import InputError
from tfpipe.views.policy import parse_policy
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
for text in [
    "repeat(1e9, noise(0.1))",
    "*".join(["d4"] * 1000),
    "transform(" + ",".join([str(list(range(1000)))] * 8) + ")",
    "repeat(1024, noise(0.1))" + "*identity" * 20000 + ", hflip",
    "repeat(1024, noise(0.1))" + "*hflip" * 20000,
    "(" * 50000 + "hflip" + ")" * 50000,
    "hflip," * 10**6,
]:
    try:
        parse_policy(text)
    except InputError as error:
        print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=samples.ROOT, capture_output=True, text=True, check=True
    )
    limits = [*["1024 views"] * 4, "64 steps", "16 deep", "200,000 characters"]
    for limit, line in zip(limits, done.stdout.splitlines(), strict=True):
        assert limit in line


def values(name, key):
    _, least, most = PARAMETERS[name][key]
    if name in ("size", "rot90") and key != "fill":
        return st.integers(int(least), int(most)).map(str)
    number = st.floats(least, most).map(repr)
    if key == "fill":
        return number | st.sampled_from(FILLS)
    pair = st.tuples(number, number)
    return number | pair.map(lambda p: "uniform({}, {})".format(*p))


def builtin(name):
    needed, optional = (
        {k: values(name, k) for k, p in PARAMETERS[name].items() if (p.default is None) == wanted}
        for wanted in (True, False)
    )
    arguments = st.fixed_dictionaries(needed, optional=optional)
    return arguments.map(lambda given: f"{name}({', '.join(map('='.join, given.items()))})")


plain = st.sampled_from(["identity", "flip", "random_crop", "key(7)", "a.b:c", "zoom([1, 2])"])
policies = st.recursive(
    plain | st.one_of([builtin(name) for name in PARAMETERS if name != "size"]),
    lambda inner: st.one_of(
        st.builds("{}, {}".format, inner, inner),
        st.builds("({}) * ({})".format, inner, inner),
        st.builds("maybe({}, {})".format, st.floats(0, 1), inner),
        st.builds("repeat({}, {})".format, st.integers(1, 2), inner),
    ),
    max_leaves=5,
)


@settings(max_examples=60)
@given(policies, st.just("identity") | builtin("size"))
def test_a_printed_policy_parses_to_the_same_views(text, size):
    policy = parse_policy(f"({text}) * {size}")
    assert parse_policy(", ".join(policy.names)).views == policy.views
    assert sum(policy.weights) == pytest.approx(1)


WORDS = [*PARAMETERS, *PRESETS, *FILLS, "repeat", "maybe", "key", "uniform", "fill", "x", "a:b"]
tokens = st.sampled_from([*WORDS, *"()[],*=" * 6, "0", "1", "-2.5", "1e999", "nan", " "])


@st.composite
def mistyped(draw):
    text = draw(policies)
    at = draw(st.integers(0, len(text)))
    return text[:at] + draw(tokens | st.just("")) + text[at + draw(st.integers(0, 3)) :]


@settings(max_examples=150)
@given(st.text(max_size=20) | st.lists(tokens, max_size=12).map("".join) | mistyped())
def test_any_text_gives_views_or_a_one_line_error(text):
    try:
        policy, message = parse_policy(text), None
    except InputError as error:
        message = str(error)
    if message is None:
        assert parse_policy(policy.names).views == policy.views
    else:
        assert len(message.splitlines()) == 1
