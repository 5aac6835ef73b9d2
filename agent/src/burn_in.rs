//! Loads the CPUs, the memory or the disks, and checks every result. Each makes one whole pass, and more if the node's
//! `driver_info` asks for a time.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ironlease_disk_image::{MIB, length};
use ironlease_types::agent::{BurnIn, ErrorKind, Result};
use serde_json::{Value, json};

use crate::disk::{Disk, pieces};
use crate::guard;
use crate::hints::usable_disks;
use crate::host::Host;
use crate::inventory::DiskFacts;
use crate::machine::Capacity;

const STEPS_PER_ROUND: u64 = 1 << 18;
/// How much is done between two looks at the power.
const WORDS_AT_ONCE: usize = 1 << 17;
/// Each block of this size carries its own offset, so a write that lands elsewhere shows.
const BLOCK_BYTES: usize = 4096;

struct Run<'a> {
    host: &'a Host,
    capacity: Capacity,
    began: Instant,
    time: Duration,
    least_passes: u64,
}

pub fn burn_in(host: &Host, node: &Value, part: BurnIn) -> Result<Value> {
    let run = Run {
        host,
        capacity: host.machine.capacity(),
        began: Instant::now(),
        time: part.time(&node["driver_info"])?.unwrap_or_default(),
        least_passes: part.passes(&node["driver_info"])?.unwrap_or(1).max(1),
    };
    let passes = match part {
        BurnIn::Cpu => run.cpus(),
        BurnIn::Memory => run.memory(),
        BurnIn::Disk => run.disks(node),
    }?;
    host.log(&format!("{}: {passes} pass(es) with no error", <&str>::from(part)));
    Ok(json!({"passes": passes}))
}

/// Gives each item a thread. Returns the fewest passes that any has made, or the first error.
fn side_by_side<T: Send>(items: Vec<T>, work: impl Fn(T) -> Result<u64> + Sync) -> Result<u64> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        let crashed = |_| Err(ErrorKind::Other.because("A thread of the burn-in crashed."));
        let passes = threads.into_iter().map(|thread| thread.join().unwrap_or_else(crashed));
        Ok(passes.collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or(0))
    })
}

impl Run<'_> {
    fn repeat(&self, mut pass: impl FnMut(u64) -> Result<()>) -> Result<u64> {
        let mut passes = 0;
        while passes < self.least_passes || self.began.elapsed() < self.time {
            pass(passes)?;
            passes += 1;
        }
        Ok(passes)
    }

    /// Every thread works the same sum out again and again. A pass has a round for each MiB of memory, so a larger
    /// machine gets a longer one.
    fn cpus(&self) -> Result<u64> {
        let first = OnceLock::new();
        let round = |_| {
            self.host.power.check()?;
            let result = compute(black_box(1));
            if result == *first.get_or_init(|| result) {
                return Ok(());
            }
            Err(ErrorKind::BurnIn.because("Two runs of the same computation gave different results."))
        };
        let rounds = (self.capacity.memory_bytes / MIB).max(2);
        side_by_side(vec![(); self.capacity.threads], |()| self.repeat(|_| (0..rounds).try_for_each(round)))
    }

    fn memory(&self) -> Result<u64> {
        let (machine, Capacity { threads, memory_bytes }) = (&self.host.machine, self.capacity);
        let errors_before = machine.memory_errors();
        let passes = side_by_side(vec![(); threads], |()| {
            let mut words = vec![0_u64; memory_bytes as usize / size_of::<u64>() / threads];
            // With the complement every bit has held both of its values.
            self.repeat(|pass| [pass, !pass].into_iter().try_for_each(|mask| self.exercise(&mut words, mask)))
        })?;
        match machine.memory_errors().saturating_sub(errors_before) {
            0 => Ok(passes),
            count => Err(ErrorKind::BurnIn.because(format!("The memory's ECC counted {count} error(s)."))),
        }
    }

    fn exercise(&self, words: &mut [u64], mask: u64) -> Result<()> {
        for (first, part) in (0..).step_by(WORDS_AT_ONCE).zip(words.chunks_mut(WORDS_AT_ONCE)) {
            self.host.power.check()?;
            (first..).zip(part).for_each(|(place, word)| *word = pattern(place) ^ mask);
        }
        let mut parts = (0..).step_by(WORDS_AT_ONCE).zip(black_box(words).chunks(WORDS_AT_ONCE));
        parts.try_for_each(|(first, part)| {
            self.host.power.check().and_then(|()| check_words(part, first, mask))
        })
    }

    /// What is on them is lost.
    fn disks(&self, node: &Value) -> Result<u64> {
        let host = self.host;
        let disks = usable_disks(node, host.inventory().disks)?;
        if disks.is_empty() {
            return Err(ErrorKind::DeviceNotFound.because(
                "The agent sees no disk to burn in, outside the node's skip_block_devices. If the machine has no \
                 such disk, set the node's automated_clean to false.",
            ));
        }
        disks.iter().try_for_each(|disk| guard::check(host, disk).and_then(|()| self.check_health(disk)))?;
        side_by_side(disks, |facts| {
            let disk = host.open(&facts)?;
            let passes = self.repeat(|pass| write_and_compare(&disk, pass));
            let serial = facts.serial.as_deref().unwrap_or("unknown");
            let passes = passes
                .map_err(|error| error.kind.because(format!("{error} Its serial number is {serial}.")))?;
            self.check_health(&facts).map(|()| passes)
        })
    }

    fn check_health(&self, disk: &DiskFacts) -> Result<()> {
        let health = self.host.machine.disk_health(self.host.working_path(disk));
        health.and_then(|health| health.failure).map_or(Ok(()), |why| {
            let (name, serial) = (&disk.name, disk.serial.as_deref().unwrap_or("unknown"));
            Err(ErrorKind::Disk.because(format!("{name} reports that {why}. Its serial number is {serial}.")))
        })
    }
}

/// Each step depends on the last, and uses the integer and the floating-point units.
fn compute(seed: u64) -> u64 {
    (0..STEPS_PER_ROUND)
        .fold(seed, |sum, step| pattern(sum ^ step) ^ ((sum >> 11) as f64 / 3.0).sqrt().to_bits())
}

/// Differs in many bits between neighbours.
fn pattern(place: u64) -> u64 {
    place.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

fn check_words(words: &[u64], first: u64, mask: u64) -> Result<()> {
    let mut pairs = (first..).zip(words).map(|(place, &found)| (pattern(place) ^ mask, found));
    pairs.find(|(written, found)| written != found).map_or(Ok(()), |(written, found)| {
        Err(ErrorKind::BurnIn.because(format!("The memory gave {found:#018x} back for {written:#018x}.")))
    })
}

fn write_and_compare(disk: &Disk, pass: u64) -> Result<()> {
    let mut written: Vec<_> = (0..MIB / 8).flat_map(|place| pattern(place + pass).to_le_bytes()).collect();
    let stamp = |bytes: &mut [u8], start: u64| {
        for (offset, block) in (start..).step_by(BLOCK_BYTES).zip(bytes.chunks_mut(BLOCK_BYTES)) {
            block[..8].copy_from_slice(&offset.to_le_bytes());
        }
    };
    for piece in pieces(0..disk.size, MIB) {
        stamp(&mut written, piece.start);
        disk.write(piece.start, &written[..length(&piece)])?;
    }
    disk.sync()?;
    let mut found = vec![0; MIB as usize];
    pieces(0..disk.size, MIB).try_for_each(|piece| {
        stamp(&mut written, piece.start);
        let count = length(&piece);
        disk.read(piece.start, &mut found[..count])?;
        if found[..count] == written[..count] {
            return Ok(());
        }
        Err(ErrorKind::Disk.because(format!("{} gave other data back near byte {}.", disk.name, piece.start)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flipped_bit_is_found() {
        let mut words = Vec::from_iter((7..1000).map(|place| !pattern(place)));
        assert_eq!(check_words(&words, 7, !0), Ok(()));
        words[500] ^= 1 << 40;
        assert_eq!(check_words(&words, 7, !0).unwrap_err().kind, ErrorKind::BurnIn);
    }

    #[test]
    fn a_disk_that_loses_its_writes_is_found() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(MIB + 512).unwrap();
        assert_eq!(write_and_compare(&Disk::new(file, "sda", 512).unwrap(), 0), Ok(()));

        // In this mode every write lands at the end.
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MIB).unwrap();
        let file = std::fs::File::options().read(true).append(true).open(file.path()).unwrap();
        let error = write_and_compare(&Disk::new(file, "sda", 512).unwrap(), 0).unwrap_err();
        assert_eq!(error.details, "sda gave other data back near byte 0.");
    }
}
