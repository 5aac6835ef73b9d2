use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_drivers::Hardware;
use ironlease_drivers::objects::{Chunks, verified};
use ironlease_types::{Cause, Evidence};
use uuid::Uuid;

use crate::rig::Rig;

const SEED: Uuid = Uuid::from_u128(0x1234);

fn chunks(bytes: impl Into<Bytes>) -> Chunks {
    stream::iter([Ok(bytes.into())]).boxed()
}

async fn read(rig: &Rig) -> Result<Bytes, Evidence> {
    let chunks: Vec<_> = rig.drivers.read_disk(&rig.bmc, SEED).await?.try_collect().await?;
    Ok(chunks.concat().into())
}

async fn write(rig: &Rig, data: Chunks) -> Result<Uuid, Evidence> {
    rig.drivers.write_disk(&rig.bmc, data).await
}

fn cause<T>(result: Result<T, Evidence>) -> Option<Cause> {
    result.err().map(|evidence| evidence.cause)
}

#[tokio::test(start_paused = true)]
async fn a_fake_machine_takes_back_exactly_the_disks_that_it_gives() {
    let mut rig = Rig::new(&[]);
    rig.bmc.driver = ironlease_drivers::FAKE_HARDWARE;
    let disk = read(&rig).await.unwrap();
    assert_eq!((disk.len(), &disk[510..512]), (64 << 10, &[0x55, 0xaa][..]));
    // Stored snapshots depend on these very bytes.
    let sha256 = "cc96eda7aa53858bbb68cfc56ef501fb511e451c929eadef1fb5f9fd5891c90f";
    assert_eq!(write(&rig, verified(chunks(disk.clone()), sha256)).await, Ok(SEED));

    let mut changed = disk.to_vec();
    changed[40_000] ^= 1;
    for other in [changed, disk[..1000].to_vec(), [&disk[..], b"x"].concat(), Vec::new()] {
        assert_eq!(cause(write(&rig, chunks(other)).await), Some(Cause::SnapshotImageCorrupt));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bmc_is_not_asked_for_a_disk() {
    let rig = Rig::new(&[]);
    assert_eq!(cause(read(&rig).await), Some(Cause::CaptureUnsupported));
    assert_eq!(cause(write(&rig, chunks("disk")).await), Some(Cause::CaptureUnsupported));
    assert_eq!(rig.sim.machine(0).requests, 0);
}
