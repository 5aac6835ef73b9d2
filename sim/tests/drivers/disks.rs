use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Request;
use ironlease_drivers::objects::{Chunks, verified};
use ironlease_drivers::transport::{Peer, RequestBody, Route, Trust};
use ironlease_drivers::{
    DriverError, Hardware, HttpTransport, MAX_DISK_BYTES, NoPermit, Transport, fake_disk,
};
use ironlease_sim::MachineFault::{self, DiskReadFails, NoDiskAccess, StallsDiskRead};
use ironlease_sim::Sim;
use ironlease_types::Cause;
use ironlease_types::hardware::Driver;
use strum::IntoEnumIterator;
use tokio::net::TcpListener;
use tokio::time::timeout;
use uuid::Uuid;

use crate::faults::FAILURES;
use crate::rig::{BASE, FROM_CD, Grants, ON, Rig, insert};

const SEED: Uuid = Uuid::from_u128(0x1234);

fn chunks(bytes: impl Into<Bytes>) -> Chunks {
    stream::iter([Ok(bytes.into())]).boxed()
}

async fn read(rig: &Rig) -> Result<Bytes, DriverError> {
    let chunks: Vec<_> = rig.drivers.read_disk(&rig.bmc, SEED, &rig.terms).await?.try_collect().await?;
    Ok(chunks.concat().into())
}

async fn write(rig: &Rig, data: Chunks) -> Result<Option<Uuid>, DriverError> {
    rig.drivers.write_disk(&rig.bmc, data, &rig.terms).await
}

fn cause<T>(result: Result<T, DriverError>) -> Option<Cause> {
    match result {
        Err(DriverError::Failed(evidence)) => Some(evidence.cause),
        _ => None,
    }
}

#[tokio::test(start_paused = true)]
async fn a_fake_machine_takes_back_exactly_the_disks_that_it_gives() {
    let mut rig = Rig::new(&[]);
    rig.bmc.driver = Driver::FakeHardware;
    let disk = read(&rig).await.unwrap();
    assert_eq!((disk.len(), &disk[510..512]), (64 << 10, &[0x55, 0xaa][..]));
    assert_ne!(disk[512..], fake_disk(Uuid::nil())[512..]);
    // Stored snapshots depend on these very bytes.
    let sha256 = "cc96eda7aa53858bbb68cfc56ef501fb511e451c929eadef1fb5f9fd5891c90f";
    assert_eq!(write(&rig, verified(chunks(disk.clone()), sha256)).await, Ok(Some(SEED)));

    let mut changed = disk.to_vec();
    changed[40_000] ^= 1;
    for other in [changed, disk[..1000].to_vec(), [&disk[..], b"x"].concat(), Vec::new()] {
        assert_eq!(cause(write(&rig, chunks(other)).await), Some(Cause::SnapshotImageCorrupt));
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_depends_on_the_image_and_the_machine() {
    let mut rig = Rig::new(&[]);
    let mut disks = vec![read(&rig).await.unwrap()];
    assert!(disks[0].is_empty());
    for (index, image) in [(0, "good.iso"), (0, "good2.iso"), (1, "good.iso")] {
        rig.bmc.driver_info = rig.sim.driver_info(BASE, index);
        rig.perform(&insert(image)).await.unwrap();
        assert!(!disks.contains(&rig.sim.disk(index)));
        disks.push(rig.sim.disk(index));
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_boots_with_what_was_written_under_every_quirk() {
    let is_quirk = |fault: &_| {
        ![NoDiskAccess, DiskReadFails, StallsDiskRead].contains(fault)
            && FAILURES.iter().all(|(failure, _)| failure != fault)
    };
    for quirk in MachineFault::iter().filter(is_quirk) {
        let rig = Rig::new(&[quirk]);
        rig.perform(&insert("good.iso")).await.unwrap();
        assert_eq!(write(&rig, chunks("restored")).await, Ok(None), "{quirk}");
        rig.run(&[insert("good.iso"), FROM_CD, ON]).await.unwrap();
        assert_eq!(read(&rig).await, Ok("restored".into()), "{quirk}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_cannot_be_whole_and_permitted_sends_nothing() {
    let mut rig = Rig::new(&[]);
    assert_eq!(cause(write(&rig, verified(chunks("disk"), "00")).await), Some(Cause::SnapshotImageCorrupt));
    assert_eq!(
        cause(write(&rig, chunks(vec![0; MAX_DISK_BYTES + 1])).await),
        Some(Cause::CaptureUnsupported)
    );
    rig.terms.permits = Some(Grants::new(|_| Ok(1)));
    assert_eq!(write(&rig, chunks("disk")).await, Err(NoPermit.into()));
    assert_eq!(rig.commands(), []);
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_cannot_be_read_whole_is_not_read() {
    for (faults, size, expected) in [
        (&[NoDiskAccess][..], 10, Cause::CaptureUnsupported),
        (&[], MAX_DISK_BYTES + 1, Cause::CaptureUnsupported),
        (&[DiskReadFails], 10, Cause::BmcUnreachable),
        (&[DiskReadFails], 0, Cause::BmcUnreachable),
        (&[StallsDiskRead], 10, Cause::BmcTimeout),
    ] {
        let rig = Rig::new(faults);
        rig.sim.set_disk(0, vec![7; size]);
        assert_eq!(cause(read(&rig).await), Some(expected), "{faults:?}");
    }
    assert_eq!(
        cause(write(&Rig::new(&[NoDiskAccess]), chunks("disk")).await),
        Some(Cause::CaptureUnsupported)
    );
}

#[tokio::test(start_paused = true)]
async fn a_stalled_read_ends_when_the_stall_does() {
    let rig = Rig::new(&[StallsDiskRead]);
    rig.sim.set_disk(0, "disk");
    let mut reading = Box::pin(read(&rig));
    assert!(timeout(Duration::from_secs(20), &mut reading).await.is_err());
    rig.sim.set_faults(0, &[]);
    assert_eq!(reading.await, Ok("disk".into()));
}

#[tokio::test]
async fn a_tenant_and_the_driver_share_the_disk_over_sockets() {
    let (sim, transport) = (Sim::default(), Arc::new(HttpTransport::new()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(sim.serve(listener));
    let mut rig = Rig::over(transport.clone(), &sim, &base);
    let as_tenant = async |method: &str, body: Vec<u8>| {
        let request = Request::builder().method(method).uri(format!("{base}/sim/machines/sim-0000/disk"));
        let route = Route::new(Peer::Operator, Trust::Anyone, Duration::from_secs(30));
        let answer = transport.exchange(request.body(RequestBody::new(body, None)).unwrap(), &route).await;
        answer.unwrap().into_body().try_collect::<Vec<_>>().await.unwrap().concat()
    };

    as_tenant("PUT", vec![1; MAX_DISK_BYTES]).await;
    assert!(read(&rig).await.unwrap() == vec![1; MAX_DISK_BYTES]);
    write(&rig, chunks(vec![2; MAX_DISK_BYTES])).await.unwrap();
    assert!(as_tenant("GET", Vec::new()).await == vec![2; MAX_DISK_BYTES]);

    sim.set_faults(0, &[DiskReadFails]);
    rig.terms.retry_for = Duration::ZERO;
    assert_eq!(cause(read(&rig).await), Some(Cause::BmcUnreachable));
}
