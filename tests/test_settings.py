import json
from pathlib import Path

import pytest

from pgssd.errors import Refusal
from pgssd.own_settings import settings_for
from pgssd.settings import Settings, load_settings
from pgssd.study import DEFAULT_T_STAR_MIN

ALIASED = ", ".join(["&l0 [x]", *(f"&l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12))])


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "site.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(tmp_path / "site.yaml", options)

    return load


def test_options_win_over_the_file_and_the_file_over_defaults(load):
    settings = load("version: 1\nt_star: 30\ndenoiser: hypr", t_star="25", denoiser=None)
    assert settings == Settings(t_star=25, denoiser="hypr")


def test_the_default_t_star_is_the_one_that_training_uses():
    assert load_settings().t_star == DEFAULT_T_STAR_MIN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("passes", ["6,8,10", "6, 8, 10", "[6, 8, 10]", "\r\n  - 6\r\n  - 8\r\n  - 010"])
def test_a_file_is_read_as_people_write_it(load, passes, encoding):
    text = f"# Klinik für Nuklearmedizin\r\nT-Star: 030\r\nweights:\r\npasses: {passes}\r\n"
    assert load(text.encode(encoding)) == Settings(t_star=30, passes=(6, 8, 10))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("passes: 6-9", {"passes": (6, 7, 8, 9)}),
        ("passes: 2; 6 \N{EN DASH} 8, 10", {"passes": (2, 6, 7, 8, 10)}),
        ("passes: [6-8, 10]", {"passes": (6, 7, 8, 10)}),
        (
            "glucose: 5,4\nlumped constant: 0,813\nblood_delay_s: -2,5",
            {"glucose": 5.4, "lumped_constant": 0.813, "blood_delay_s": -2.5},
        ),
        ("series: [5, 6]", {"series": "5,6"}),
        ("series: 5,6", {"series": "5,6"}),
        ("Denoiser: HYPR\n--t-star: 30", {"denoiser": "hypr", "t_star": 30}),
        ("# t_star: 30\n\n", {}),
        ("---\n# t_star: 30\n", {}),
        ("", {}),
    ],
)
def test_ranges_decimal_commas_lists_and_comments_mean_what_they_say(load, content, expected):
    assert load(content) == Settings(**expected)


def test_a_home_folder_is_expanded_and_that_of_no_user_is_a_plain_name(load, tmp_path):
    settings = load("pbif: ~/curve.json\naif: ~no-such-user/blood.csv")
    assert (settings.pbif, settings.aif) == (Path.home() / "curve.json", tmp_path / "~no-such-user/blood.csv")


@pytest.mark.parametrize("name", ["settings.yaml", "settings.yml", "Settings.YAML", "dicom/P01_settings.yaml.txt"])
def test_a_studys_own_file_lies_between_the_sites_and_the_options(name, tmp_path):
    (tmp_path / "site.yaml").write_text("t_star: 25\nlumped_constant: 0.8\nweights: ours\nglucose: 4")
    (tmp_path / "study" / "dicom").mkdir(parents=True)
    (tmp_path / "study" / name).write_text("t_star: 30\nglucose: 5\ndenoiser: hypr")
    settings = settings_for(tmp_path / "study", tmp_path / "site.yaml", {"glucose": "6", "t_star": None})
    assert settings == Settings(t_star=30, lumped_constant=0.8, glucose=6, denoiser="hypr")


def test_an_image_takes_the_settings_that_are_named_for_it_and_two_files_are_refused(tmp_path):
    pet = tmp_path / "sub-01" / "ses-a" / "pet"
    pet.mkdir(parents=True)
    (pet / "sub-01_ses-a_run-1_settings.yaml").write_text("glucose: 5")
    first, second = (pet / f"sub-01_ses-a_run-{run}_pet.nii.gz" for run in (1, 2))
    assert (settings_for(first, None, {}).glucose, settings_for(second, None, {}).glucose) == (5, None)
    (tmp_path / "sub-01" / "settings.yaml").write_text("glucose: 6")
    assert settings_for(second, None, {}).glucose == 6
    with pytest.raises(Refusal, match="2 settings files"):
        settings_for(first, None, {})


def test_a_clock_time_is_not_taken_for_a_number_in_base_sixty(load):
    assert load("injection_time: 10:30:00") == load_settings(options={"injection_time": "10:30:00"}) != Settings()


def test_a_path_in_the_file_is_relative_to_it_and_an_option_is_not(load, tmp_path):
    settings = load("pbif: site/curve.json", weights="mine")
    assert (settings.pbif, settings.weights) == (tmp_path / "site/curve.json", Path("mine"))


def test_recorded_settings_can_be_given_back(load):
    settings = Settings(passes=(3, 4, 5, 6), aif="/data/blood.csv", injection_time="10:30:00", assume_fdg=True)
    assert load(json.dumps(settings.model_dump(mode="json"))) == settings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version: 1\ntstar: 30", "line 2: tstar is not a setting. Did you mean t_star"),
        ("t_star: 30\nt-star: 40", "line 2: t_star is set twice"),
        ("version: 2\nnew_setting: 1", "version is '2', and this release reads version 1"),
        ("t_star: 22,500", "line 1: t_star cannot be '22,500'"),
        ("passes: 19-6", "starts with the lower number"),
        ("passes: 6-", "passes cannot be '6-'"),
        ("passes: 6-99999999", "passes cannot be"),
        ("passes: " + "[" * 600 + "]" * 600, "nested in one another"),
        ("? [" + ALIASED + "]\n: 1", "line 1: the key is no name"),
        ('pbif: "a\\0b"', "null character"),
        ("#" * 200_000, "over the limit of 100 kB"),
        ("t_star: nan", "t_star cannot be 'nan'"),
        ("t_star: yes", "t_star cannot be 'yes'"),
        ("passes: 0,1,2,3", "passes cannot be '0,1,2,3'"),
        ("denoiser: unet", "denoiser cannot be 'unet'.*'hypr'"),
        ("denoiser: hypr\nadapt: 100", "--adapt needs a network"),
        ("injection_time: 103000", "injection_time cannot be '103000': write the time as HH:MM:SS"),
        ("denoiser:", "denoiser cannot be None"),
        ("fit:\n  t_star: 30", "line 1: fit has settings nested in it"),
        ("t_star = 30", "holds no settings"),
        ("t_star: 30\n\tdevice: cpu", "not valid YAML at line 2"),
        (b"# f\xfcr\nt_star: 30", "UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused(load, content, message):
    with pytest.raises(Refusal, match=message):
        load(content)


def test_a_bad_option_is_named_as_it_was_typed():
    with pytest.raises(Refusal, match=r"^--t-star cannot be '-5'"):
        load_settings(options={"t_star": "-5"})


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(Refusal, match="cannot be read: No such file"):
        load_settings(tmp_path / "site.yaml")
