//! BIOS, RAID and firmware steps, carried out as a conductor would, and taken over at each moment.

use std::time::Duration;

use ironlease_drivers::DriverError;
use ironlease_model::node::bmc_steps;
use ironlease_model::{NodeSettings, Step};
use ironlease_sim::CommandKind::{self, *};
use ironlease_sim::MachineFault::*;
use ironlease_types::hardware::{Action, Interface, Job, Listing, Observation, Submitted};
use ironlease_types::{Cause, DriverStep, Evidence, Guarded, Object};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::rig::{OFF, ON, Rig};

fn expand_for(settings: &NodeSettings, name: &str, args: Value) -> Result<Option<Vec<Step>>, Evidence> {
    let (interface, step) = name.split_once('.').unwrap();
    let args = Guarded::new("args", args.as_object().unwrap().clone()).unwrap();
    bmc_steps::expand(
        &DriverStep { interface: interface.into(), step: step.into(), args, priority: 0 },
        settings,
    )
}

fn expand(name: &str, args: Value) -> Result<Option<Vec<Step>>, Evidence> {
    expand_for(&NodeSettings::new(ironlease_drivers::REDFISH), name, args)
}

fn jobs(name: &str, args: Value) -> Vec<Job> {
    let job = |step| if let Step::Job(job) = step { Some(job) } else { None };
    expand(name, args).unwrap().unwrap().into_iter().filter_map(job).collect()
}

fn bios(name: &str, value: impl Into<Value>) -> Vec<Job> {
    jobs("bios.apply_configuration", json!({"settings": [{"name": name, "value": value.into()}]}))
}

fn raid_args(disks: Value) -> Value {
    json!({"raid_config": {"logical_disks": disks}, "create_nonroot_volumes": true})
}

fn two_volumes() -> Vec<Job> {
    let data = json!({"raid_level": "5", "size_gb": "MAX", "volume_name": "data"});
    let root = json!({"raid_level": "1", "size_gb": 100, "is_root_volume": true});
    jobs("raid.apply_configuration", raid_args(json!([data, root])))
}

fn firmware(component: &str) -> Vec<Job> {
    let url = format!("http://me:hunter2@files.test/{component}-2.0.bin");
    jobs("firmware.update", json!({"settings": [{"component": component, "url": url}]}))
}

/// Each with the requests that it takes on a machine that has two volumes or else none.
fn every_job() -> [(Job, CommandKind, usize); 5] {
    [
        (bios("BootRetries", "7").remove(0), ApplyBios, 1),
        (Job::ResetBios, ResetBios, 1),
        (two_volumes().remove(0), CreateVolume, 1),
        (Job::DeleteVolumes, DeleteVolume, 2),
        (firmware("bios").remove(0), UpdateFirmware, 1),
    ]
}

impl Rig {
    async fn submission(&self, job: &Job) -> impl Fn(bool) -> Action + use<> {
        let (job, tasks) = (job.clone(), self.perform(&Action::ListTasks).await.unwrap().tasks);
        move |resumed| Action::SubmitJob { job: job.clone(), earlier_tasks: tasks.clone(), resumed }
    }

    async fn finish(&self, job: &Job, submission: &Action) -> Result<Observation, DriverError> {
        let Submitted { task, needs_reboot, before } = self.perform(submission).await?.submitted.unwrap();
        if needs_reboot {
            self.run(&[OFF, ON]).await?;
        }
        self.perform(&Action::AwaitJob { job: job.clone(), task, before }).await
    }

    async fn carry_out(&self, jobs: &[Job]) -> Result<Observation, DriverError> {
        let mut seen = Observation::default();
        for job in jobs {
            seen = self.finish(job, &self.submission(job).await(false)).await?;
        }
        Ok(seen)
    }

    async fn job_failure(&self, jobs: &[Job]) -> Evidence {
        match self.carry_out(jobs).await {
            Err(DriverError::Failed(evidence)) => evidence,
            other => panic!("expected evidence for {jobs:?}, got {other:?}"),
        }
    }

    async fn ready_for(job: &Job) -> Self {
        let rig = Self::new(&[]);
        if *job == Job::DeleteVolumes {
            rig.carry_out(&two_volumes()).await.unwrap();
        }
        rig
    }

    fn count(&self, kind: CommandKind) -> usize {
        self.commands().into_iter().filter(|sent| *sent == kind).count()
    }

    async fn shown(&self, listing: Listing, key: &str, name: &str) -> Value {
        self.rows(listing).await.into_iter().find(|row| row[key] == name).unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn bios_settings_are_applied_once_and_reset() {
    let rig = Rig::new(&[RequiresEtag]);
    let value = async || {
        rig.shown(Listing::BiosSettings { in_detail: false }, "name", "QuietBoot").await["value"].take()
    };
    for _ in 0..2 {
        rig.carry_out(&bios("QuietBoot", "False")).await.unwrap();
    }
    assert_eq!((value().await, rig.commands()), (json!("False"), vec![ApplyBios, PowerOn]));
    rig.carry_out(&jobs("bios.factory_reset", json!({}))).await.unwrap();
    assert_eq!(value().await, "True");
}

#[tokio::test(start_paused = true)]
async fn volumes_are_made_of_fitting_drives_and_deleted() {
    for faults in [&[][..], &[JobsAtReset], &[NoTaskList], &[JobsAtReset, NoTaskList]] {
        let rig = Rig::new(faults);
        for _ in 0..2 {
            let made = rig.carry_out(&two_volumes()).await.unwrap().raid_config.unwrap();
            let root = json!({"id": "1", "name": "volume-1", "controller": "RAID", "raid_level": "1", "size_gb": 100});
            let data =
                json!({"id": "2", "name": "data", "controller": "RAID", "raid_level": "5", "size_gb": 8000});
            assert_eq!(made, json!({"logical_disks": [root, data]}), "{faults:?}");
        }
        let inventory = rig.perform(&Action::Inspect).await.unwrap().inventory.unwrap();
        let names: Value =
            inventory["disks"].as_array().unwrap().iter().map(|disk| disk["name"].clone()).collect();
        assert_eq!(names, json!(["volume-1", "data", "Drive 2"]));

        let left = rig.carry_out(&jobs("raid.delete_configuration", json!({}))).await.unwrap().raid_config;
        assert_eq!(left, Some(json!({"logical_disks": []})), "{faults:?}");
        assert_eq!((rig.count(CreateVolume), rig.count(DeleteVolume)), (2, 2), "{faults:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn firmware_is_written_before_the_restart_or_by_it() {
    for (component, faults, boots) in [("bios", &[][..], 1), ("bios", &[JobsAtReset], 1), ("bmc", &[], 0)] {
        let rig = Rig::new(faults);
        rig.carry_out(&firmware(component)).await.unwrap();
        assert_eq!(rig.shown(Listing::Firmware, "component", component).await["current_version"], "2.0");
        let machine = rig.sim.machine(0);
        assert_eq!((machine.boots, machine.interrupted_jobs), (boots, 0), "{component} {faults:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_restart_is_asked_for_while_any_task_runs() {
    let rig = Rig::new(&[StallsJobs]);
    rig.run(&[ON, rig.submission(&two_volumes()[0]).await(false)]).await.unwrap();
    assert_eq!(rig.job_failure(&[Job::ActivateFirmware]).await.cause, Cause::JobFailed);
    assert_eq!(rig.sim.machine(0).running_jobs, 1);
    rig.perform(&OFF).await.unwrap();
    assert_eq!(rig.sim.machine(0).interrupted_jobs, 1);
}

#[tokio::test(start_paused = true)]
async fn a_successor_submits_a_job_only_if_it_has_not_arrived() {
    let moments = [&[StallsJobRequest][..], &[StallsJobAnswer], &[StallsJobAnswer, StallsJobs]];
    for (job, kind, requests) in every_job() {
        for (stalls, mode) in
            moments.into_iter().flat_map(|stalls| [(stalls, &[][..]), (stalls, &[JobsAtReset])])
        {
            let rig = Rig::ready_for(&job).await;
            let submission = rig.submission(&job).await;
            rig.sim.set_faults(0, &[stalls, mode].concat());
            assert!(timeout(Duration::from_secs(5), rig.perform(&submission(false))).await.is_err());
            rig.sim.set_faults(0, mode);
            let finished = rig.finish(&job, &submission(true)).await;
            if kind == UpdateFirmware && stalls == [StallsJobRequest] {
                // The BMC might still be downloading the image.
                assert!(matches!(finished, Err(DriverError::Failed(why)) if why.cause == Cause::JobInDoubt));
                assert_eq!(rig.count(kind), 0);
                continue;
            }
            assert_eq!(finished.map(drop), Ok(()), "{job} {stalls:?} {mode:?}");
            let seen = (rig.count(kind), rig.sim.machine(0).interrupted_jobs);
            assert_eq!(seen, (requests, 0), "{job} {stalls:?} {mode:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_answer_is_lost_is_not_repeated() {
    for (job, kind, requests) in every_job() {
        let rig = Rig::ready_for(&job).await;
        rig.sim.set_faults(0, &[StallsJobAnswer]);
        assert_eq!(rig.carry_out(std::slice::from_ref(&job)).await.map(drop), Ok(()), "{job}");
        assert_eq!(rig.count(kind), requests, "{job}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_shows_late_is_not_repeated_by_its_sender_or_a_successor() {
    for (job, kind, requests) in every_job() {
        for mode in [&[ListsJobsLate][..], &[ListsJobsLate, JobsAtReset]] {
            let rig = Rig::ready_for(&job).await;
            rig.sim.set_faults(0, &[mode, &[JobGatewayTimeout]].concat());
            let ended = rig.carry_out(std::slice::from_ref(&job)).await.map(drop);
            assert_eq!((rig.count(kind), ended), (requests, Ok(())), "{job} {mode:?}");

            let rig = Rig::ready_for(&job).await;
            let submission = rig.submission(&job).await;
            rig.sim.set_faults(0, &[mode, &[StallsJobAnswer]].concat());
            assert!(timeout(Duration::from_secs(1), rig.perform(&submission(false))).await.is_err());
            rig.sim.set_faults(0, mode);
            let ended = rig.finish(&job, &submission(true)).await.map(drop);
            assert_eq!((rig.count(kind), ended), (requests, Ok(())), "{job} {mode:?} taken over");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_sent_and_never_shows_is_in_doubt() {
    for (job, ..) in every_job() {
        let mut rig = Rig::ready_for(&job).await;
        rig.terms.request_timeout = Duration::from_secs(5);
        rig.sim.set_faults(0, &[StallsJobRequest]);
        let cause = rig.job_failure(std::slice::from_ref(&job)).await.cause;
        assert_eq!((cause, rig.count(Unknown)), (Cause::JobInDoubt, 1), "{job}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_task_is_dropped_succeeds_only_if_its_result_shows() {
    let password = bios("AdminPassword", "hunter2").remove(0);
    for job in every_job().map(|(job, ..)| job).into_iter().chain([password.clone()]) {
        for fault in [DropsJobs, DropsEndedTasks] {
            let rig = Rig::ready_for(&job).await;
            rig.carry_out(&bios("QuietBoot", "False")).await.unwrap();
            rig.sim.set_faults(0, &[fault]);
            let ended = rig.carry_out(std::slice::from_ref(&job)).await;
            assert_eq!(
                ended.is_ok(),
                fault == DropsEndedTasks && job != password,
                "{job} {fault}: {ended:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_the_bmc_cannot_account_for_is_in_doubt() {
    let (rig, update) = (Rig::new(&[NoTaskList, StallsJobAnswer, StallsJobs]), firmware("bios"));
    assert_eq!(rig.job_failure(&update).await.cause, Cause::JobInDoubt);
    assert_eq!(rig.failure(&[rig.submission(&update[0]).await(true)]).await.cause, Cause::JobInDoubt);
    assert_eq!(rig.commands(), [UpdateFirmware]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_fails_or_never_ends_is_the_hosts_fault() {
    for (job, ..) in every_job() {
        for (fault, words) in [(FailsJobs, "The part did not respond"), (StallsJobs, "in time")] {
            let rig = Rig::ready_for(&job).await;
            rig.sim.set_faults(0, &[fault]);
            let evidence = rig.job_failure(std::slice::from_ref(&job)).await;
            assert!(
                evidence.cause == Cause::JobFailed && evidence.detail.contains(words),
                "{job}: {evidence}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_only_the_bmc_can_judge_is_still_the_clients_fault() {
    let volume = |disk| jobs("raid.apply_configuration", raid_args(json!([disk])));
    for jobs in [
        bios("NoSuchSetting", 1),
        bios("BootRetries", 99),
        bios("AdminPassword", "hunter2".repeat(5)),
        volume(json!({"raid_level": "5", "size_gb": 10, "disk_type": "ssd"})),
        volume(json!({"raid_level": "1", "size_gb": 5000})),
        volume(json!({"raid_level": "0", "size_gb": 1, "controller": "other"})),
    ] {
        let evidence = Rig::new(&[]).job_failure(&jobs).await;
        assert!(evidence.cause == Cause::StepInvalid && !evidence.detail.contains("hunter2"), "{evidence}");
    }
}

#[test]
fn a_wrong_argument_is_named_and_its_value_is_not() {
    let image = |fields: Value| json!({"settings": [fields]});
    for (name, args, words) in [
        ("bios.apply_configuration", json!({}), "needs the argument settings"),
        ("bios.apply_configuration", json!({"settings": "hunter2"}), "wrong settings"),
        ("bios.apply_configuration", json!({"settings": [{"name": "a"}]}), "value"),
        ("bios.factory_reset", json!({"hard": true}), "has no argument 'hard'"),
        ("bios.polish", json!({}), "is not a step"),
        ("raid.create_configuration", json!({}), "target_raid_config"),
        ("raid.apply_configuration", json!({"raid_config": 1}), "logical_disks"),
        ("raid.apply_configuration", raid_args(json!([{"raid_level": "JBOD", "size_gb": 1}])), "levels"),
        ("raid.apply_configuration", raid_args(json!([{"raid_level": "1", "size_gb": -1}])), "size_gb"),
        ("firmware.update", image(json!({"component": "bmc", "url": "file:///hunter2"})), "url"),
        ("firmware.update", image(json!({"url": "http://files.test/a"})), "component"),
        ("management.update_firmware", json!({"firmware_images": []}), "images"),
    ] {
        let Evidence { cause, detail, .. } = expand(name, args).unwrap_err();
        assert!(
            cause == Cause::StepInvalid && detail.contains(words) && !detail.contains("hunter2"),
            "{detail}"
        );
    }
}

#[test]
fn a_step_goes_to_the_interface_in_force() {
    let mut settings = NodeSettings::new("idrac".parse().unwrap());
    let target = json!({"logical_disks": [{"raid_level": "0", "size_gb": 1}]});
    settings.target_raid_config = Object::new("target", target.as_object().unwrap()).unwrap();
    let create =
        |settings: &_| expand_for(settings, "raid.create_configuration", json!({"delete_existing": true}));
    assert!(matches!(create(&settings).unwrap().unwrap()[..], [Step::Job(Job::DeleteVolumes), Step::Job(_)]));
    settings.interfaces.insert(Interface::Raid, "agent".into());
    assert_eq!(create(&settings), Ok(None));
    settings.interfaces.insert(Interface::Raid, "no-raid".into());
    assert_eq!(create(&settings).unwrap_err().cause, Cause::Unsupported);
    assert_eq!(create(&NodeSettings::new(ironlease_drivers::FAKE_HARDWARE)), Ok(Some(Vec::new())));
    assert_eq!(expand("deploy.erase_devices", json!({})), Ok(None));
}

#[test]
fn an_update_is_followed_by_its_wait() {
    let images = json!([{"url": "http://files.test/a", "wait": 42}]);
    let steps = expand("management.update_firmware", json!({"firmware_images": images})).unwrap().unwrap();
    assert_eq!(steps[1..], [Step::Pause { secs: 42 }, Step::Job(Job::ActivateFirmware)]);
}

#[tokio::test(start_paused = true)]
async fn a_request_has_the_fields_that_its_bmc_describes() {
    let rig = Rig::new(&[DescribesActions, VolumesTakeDisplayName]);
    for _ in 0..2 {
        rig.carry_out(&two_volumes()).await.unwrap();
    }
    rig.carry_out(&firmware("bmc")).await.unwrap();
    assert_eq!(rig.commands(), [CreateVolume, CreateVolume, UpdateFirmware]);

    let image = json!({"component": "bmc", "url": "https://files.test/bmc-3.0.bin"});
    let evidence = rig.job_failure(&jobs("firmware.update", json!({"settings": [image]}))).await;
    assert!(evidence.cause == Cause::Unsupported && evidence.detail.contains("over HTTP,"), "{evidence}");
}
