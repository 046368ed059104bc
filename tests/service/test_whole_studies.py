"""A result from part of a study does not pass for the whole, nor a poorer one for the newer."""

import shutil

import pydicom
import pytest

from pgssd.app.service.processing.attempt import with_version
from support import scanner
from support.patients import blood
from support.rig import until


def first(study, passes):
    return [path for paths in study.passes[:passes] for path in paths]


def texts(row):
    return [outcome["text"] for outcome in row["outcomes"]]


@pytest.mark.parametrize("end", ["abort", "kill"])
def test_a_transfer_that_breaks_off_between_passes_gives_no_result_until_it_goes_on(bench, jobs, new_study, end):
    study = new_study("P")
    bench.set(incomplete_s=600)
    association = bench.send(first(study, 4), "abort" if end == "abort" else None)
    if end == "kill":
        assert bench.process()["P"]["detail"] == "Its sender is still connected."
        bench.restart()
    assert "broke off" in bench.process()["P"]["detail"]

    static = {"SeriesInstanceUID": "1.2", "SOPInstanceUID": "1.2.3", "CorrectedImage": ["DECY"]}
    bench.send(study.paths[:1], **static)
    bench.restart()
    assert "broke off" in bench.process()["P"]["detail"] and not jobs

    bench.send(study.passes[4])
    assert texts(bench.process()["P"]) == ["Verdict pass; 5 of 5 passes fitted; ."]
    association.abort()


def test_a_break_that_is_never_repaired_ends_in_a_notice_and_a_whole_retry_in_a_result(bench, jobs, new_study):
    study = new_study("P")
    bench.send(first(study, 4), "abort")
    assert "after the 4 that came" in texts(bench.process()["P"])[0]
    bench.send(first(study, 4))
    assert "Verdict pass; 4 of 4" in texts(bench.process()["P"])[1]
    bench.send(first(study, 2), "abort", InstanceNumber=7)
    assert len(bench.process()["P"]["outcomes"]) == 2


def test_an_earlier_pass_that_comes_again_repairs_no_break_and_the_last_one_does(bench, jobs, new_study):
    study = new_study("P")
    bench.set(incomplete_s=600)
    bench.send(first(study, 4), "abort")
    bench.send(study.passes[0])
    assert "broke off" in bench.process()["P"]["detail"] and not jobs
    bench.send(study.passes[3][-1:])
    assert "Verdict pass; 4 of 4" in texts(bench.process()["P"])[0]


def test_the_rest_of_a_study_that_comes_after_its_first_part_was_removed_warns(bench, jobs, new_study):
    study = new_study("P")
    bench.send(first(study, 3), "abort")
    bench.process()
    bench.expire()
    for paths in (study.paths[6:], study.paths):
        bench.send(paths)
        bench.process()
    assert "may be a part of the study" in jobs[0] and jobs[1] == ""


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("FAIL Patlak Ki, not denoised (research use)", "v2 FAIL Patlak Ki, not denoised (research use)"),
        (
            "WARN Patlak Ki standard error, denoised with hypr (research use)",
            "v2 WARN Ki standard error, denoised with hypr (research use)",
        ),
        (
            "WARN Region measurements, denoised with gaussian (research use)",
            "v2 WARN Region measuremen, denoised with gaussian (research use)",
        ),
    ],
)
def test_a_version_leaves_a_description_its_verdict_and_its_ending(description, expected):
    assert with_version(description, 2) == expected


def test_a_pass_that_is_missing_in_the_middle_is_awaited_and_a_pause_is_not(bench, jobs, new_study):
    study, paused = new_study("P"), new_study("paused")
    bench.set(incomplete_s=600)
    bench.send(first(study, 2) + study.paths[18:])
    for series, paths in enumerate(paused.passes[:2] + paused.passes[3:], 1):
        bench.send(paths, SeriesNumber=series)
    assert "missing between series 5 and 7" in bench.process()["P"]["detail"] and jobs == [""]
    bench.set(incomplete_s=0)
    bench.send(study.paths[:1])
    bench.process()
    assert "from a part of the study" in jobs[1]


def test_a_retry_counts_although_the_dead_association_is_noticed_after_it(bench, jobs, new_study):
    study = new_study("P")
    dead = bench.send(first(study, 4), None)
    bench.send(study.passes[4], None).release()
    dead.abort()
    until(lambda: bench.process()["P"]["outcomes"])
    assert jobs == [""]


def test_a_break_spares_the_studies_before_it_and_those_whose_passes_are_vouched_for(bench, jobs, new_study):
    bench.send(new_study("before").paths + first(new_study("cut"), 4), "abort")
    bench.send(scanner.scan(PatientID="stated", NumberOfTimeSlices=5), "abort")
    kinds = {name: row["outcomes"][0]["kind"] for name, row in bench.process().items()}
    assert kinds == {"before": "result", "cut": "notice", "stated": "result"}
    bench.set(expected_passes=5)
    bench.send(new_study("counted").paths, "abort")
    assert bench.process()["counted"]["outcomes"][0]["kind"] == "result"


def test_a_sender_that_only_idles_is_released_and_has_not_broken_off(bench, jobs, new_study):
    association = bench.send(new_study("P").paths, None)
    bench.server.active_associations[0].network_timeout = 0.01
    until(lambda: bench.process()["P"]["outcomes"])
    assert association.is_released and jobs == [""]


def test_fewer_frames_than_the_headers_state_give_a_real_result_that_warns(bench, new_study):
    study = new_study("P")
    bench.hand_in(f"P/{study.uid}", blood_csv=blood())
    bench.send(study.paths, SeriesInstanceUID="1.2.3", SeriesNumber=4, NumberOfTimeSlices=14)
    assert texts(bench.process()["P"])[0].startswith("Verdict warn")
    (record,) = bench.spool.folder.rglob("result.json")
    assert "from a part of the study. Series 4 has 5 of its 14 frames." in record.read_text()


def test_a_name_respelt_in_mid_study_gives_one_result_from_all_passes(bench, jobs, new_study):
    study = new_study("P")
    bench.send(first(study, 2))
    bench.restart()
    bench.send(study.paths[6:], PatientName="Quilfeather^O.")
    assert texts(bench.process()["P"]) == ["Verdict pass; 5 of 5 passes fitted; ."]
    assert len(bench.spool.studies()) == 1


def test_another_patient_under_the_same_id_and_uids_replaces_no_image(bench, jobs, new_study):
    one = new_study("ANON")
    bench.send(one.paths)
    bench.send(new_study("ANON", uid=one.uid, uptake=1.3).passes[2], PatientName="Other")
    assert "two different images" in texts(bench.process()["ANON"])[0] and not jobs


def test_an_id_corrected_in_mid_study_warns(bench, jobs, new_study):
    study = new_study("P")
    bench.send(first(study, 4))
    bench.send(study.passes[4], PatientID="Q")
    bench.process()
    assert len(jobs) == 1 and "under another PatientID" in jobs[0]


def test_after_expiry_fewer_passes_or_no_blood_are_withheld_unless_asked_for(bench, jobs, new_study):
    study = new_study("P")
    bench.hand_in(f"P/{study.uid}", blood_csv=blood())
    bench.send(study.paths)
    bench.process()
    bench.expire()
    shutil.rmtree(bench.spool.inbox / "P")

    for paths, cause in ((first(study, 3), "needs at least 4 passes"), (first(study, 4), "only a part of those")):
        bench.send(paths, PatientName="Respelt")
        row = bench.process()["P"]
        assert (row["state"], len(row["outcomes"])) == ("withheld", 1) and cause in row["detail"]
    bench.send(study.passes[4])
    assert "no blood samples, which result 1 had" in bench.process()["P"]["detail"] and len(jobs) == 1

    bench.hand_in(f"P/{study.uid}")
    assert "Verdict warn" in texts(bench.process()["P"])[1] and "no blood samples" in jobs[1]
    bench.expire()
    bench.hand_in(f"P/{study.uid}", blood_csv=blood(), settings_yaml="passes: 1,2,3,4")
    bench.send(first(study, 4))
    assert "Verdict warn" in texts(bench.process()["P"])[2] and "only a part" in jobs[2]


def test_other_passes_of_the_same_number_are_no_better(bench, jobs, new_study):
    study = new_study("P")
    bench.send(first(study, 4))
    bench.process()
    bench.expire()
    bench.send(map(pydicom.dcmread, study.paths[6:]))
    assert bench.process()["P"]["state"] == "withheld"
