//! Converts qcow2 to raw from a stream that cannot seek.
//!
//! Tables name the parts of the file that are wanted, and the parts are taken in the file's order.
//! A part that has already gone by waits for another download. qemu writes tables before their
//! data, so one download is the rule; the worst order (data, L2, L1) takes three. Fetching tables
//! by `Range` would save those, but fails on compressed files and escapes the checksum.

mod window;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Read;

use ironlease_disk_image::MIB;
use ironlease_disk_image::qcow2::tables::{self, Extent, Part, Role};
use ironlease_disk_image::qcow2::{Header, Inflater, header, invalid};
use ironlease_types::agent::{Error, ErrorKind, Result};

use self::window::Window;
use super::sink::Sink;

/// Room for the largest L1 table and the largest L2 table, in 12 MiB.
const MAX_WANTED_PARTS: usize = header::MAX_L1_ENTRIES as usize + (256 << 10);
const MAX_PASSES: u8 = 8;

pub struct Conversion {
    header: Header,
    inflater: Inflater,
    pass: u8,
    /// With the pass in which each is due.
    wanted: BinaryHeap<Reverse<(u8, Part)>>,
}

/// Makes one pass over the file. `conversion` carries what is left to do into the next.
pub fn convert(
    conversion: &mut Option<Conversion>,
    file: &mut dyn Read,
    limit: u64,
    sink: &mut Sink,
) -> Result<()> {
    let mut window = Window::new(file, limit);
    let conversion = match conversion {
        Some(conversion) => conversion,
        None => {
            let header = Header::parse(window.get(0, header::BYTES)?)?;
            sink.begin(header.virtual_bytes)?;
            conversion.insert(Conversion::new(header)?)
        }
    };
    window.behind_bytes = MIB.max(2 * conversion.header.cluster_bytes());
    while let Some(part) = conversion.next_part() {
        conversion.take(part, &mut window, sink)?;
    }
    conversion.pass += 1;
    if conversion.pass == MAX_PASSES && !conversion.is_done() {
        return Err(too_scattered());
    }
    window.drain()
}

impl Conversion {
    fn new(header: Header) -> Result<Self> {
        let inflater = Inflater::new(&header).map_err(|error| ErrorKind::Other.because(error.to_string()))?;
        let file_bytes = header.l1_entries() as u32 * 8;
        let l1 = Part { file_offset: header.l1_offset, disk_offset: 0, file_bytes, role: Role::L1 };
        // Growing would copy it, and pages that are never used cost nothing.
        let mut wanted = BinaryHeap::with_capacity(MAX_WANTED_PARTS);
        wanted.push(Reverse((0, l1)));
        Ok(Self { header, inflater, pass: 0, wanted })
    }

    pub fn is_done(&self) -> bool {
        self.wanted.is_empty()
    }

    fn next_part(&mut self) -> Option<Part> {
        self.wanted.peek().filter(|Reverse((pass, _))| *pass == self.pass)?;
        self.wanted.pop().map(|Reverse((_, part))| part)
    }

    fn take(&mut self, part: Part, window: &mut Window, sink: &mut Sink) -> Result<()> {
        let Self { header, inflater, pass, wanted } = self;
        let lacks_room =
            part.role == Role::L2 && wanted.len() + header.l2_entries() as usize > MAX_WANTED_PARTS;
        if lacks_room || window.has_passed(part.file_offset) {
            wanted.push(Reverse((*pass + 1, part)));
            return Ok(());
        }
        let bytes = window.get(part.file_offset, part.file_bytes as usize)?;
        if bytes.len() < part.file_bytes as usize && part.role != Role::Compressed {
            return Err(invalid("is cut short"));
        }
        let mut note = |extent| match extent {
            Extent::Zeros(range) => sink.zero(range),
            Extent::Stored(_) if wanted.len() == MAX_WANTED_PARTS => Err(too_scattered()),
            Extent::Stored(part) => {
                wanted.push(Reverse((*pass, part)));
                Ok(())
            }
        };
        match part.role {
            Role::L1 => tables::read_l1(header, bytes, &mut note),
            Role::L2 => tables::read_l2(header, bytes, part.disk_offset, &mut note),
            Role::Data => sink.write(part.disk_offset, bytes),
            Role::Compressed => {
                let cluster =
                    inflater.inflate(bytes).ok_or_else(|| invalid("has a damaged compressed cluster"))?;
                let inside = cluster.len().min((header.virtual_bytes - part.disk_offset) as usize);
                sink.write(part.disk_offset, &cluster[..inside])
            }
        }
    }
}

fn too_scattered() -> Error {
    invalid("is too scattered to be streamed")
}
