//! Decompresses single clusters.

use flate2::{Decompress, FlushDecompress};
use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

use super::header::Header;

/// Twice the largest cluster.
const MAX_WINDOW_LOG: u32 = 22;

pub struct Inflater {
    codec: Codec,
    cluster: Vec<u8>,
}

enum Codec {
    Deflate(Decompress),
    Zstd(Decoder<'static>),
}

impl Inflater {
    pub fn new(header: &Header) -> std::io::Result<Self> {
        let codec = if header.uses_zstd {
            let mut decoder = Decoder::new()?;
            decoder.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG))?;
            Codec::Zstd(decoder)
        } else {
            Codec::Deflate(Decompress::new(false))
        };
        Ok(Self { codec, cluster: vec![0; header.cluster_bytes() as usize] })
    }

    /// `None` unless `packed` starts with a whole cluster. Its length is rounded up to a sector, so
    /// it may go on into the next cluster's bytes.
    pub fn inflate(&mut self, packed: &[u8]) -> Option<&[u8]> {
        let wanted = self.cluster.len();
        let produced = match &mut self.codec {
            Codec::Deflate(decoder) => {
                decoder.reset(false);
                decoder.decompress(packed, &mut self.cluster, FlushDecompress::None).ok()?;
                decoder.total_out() as usize
            }
            Codec::Zstd(decoder) => {
                decoder.reinit().ok()?;
                let (mut input, mut output) =
                    (InBuffer::around(packed), OutBuffer::around(&mut self.cluster[..]));
                while output.pos() < wanted {
                    let before = (input.pos(), output.pos());
                    decoder.run(&mut input, &mut output).ok()?;
                    if before == (input.pos(), output.pos()) {
                        break;
                    }
                }
                output.pos()
            }
        };
        (produced == wanted).then_some(&self.cluster)
    }
}
