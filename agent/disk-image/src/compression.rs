//! Takes off gz, bz2, xz or zst, told by content.

use std::io::{self, BufRead, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::GzDecoder;
use ironlease_types::ImageFormat;
use ironlease_types::agent::{Error, ErrorKind, Result};
use liblzma::bufread::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};

use crate::MIB;
use crate::stream::peek;

/// A decoder's window is most of the agent's memory. 128 MiB admits `xz -9`, `zstd -22` and `zstd --long`.
const MAX_WINDOW_LOG: u32 = 27;
const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

/// Returns whether the stream was compressed, and its content.
pub fn decompress<'a>(stream: impl BufRead + 'a) -> Result<(bool, Box<dyn Read + 'a>)> {
    let (start, stream) = peek(stream, 6)?;
    let no_decoder =
        |error: io::Error| ErrorKind::Other.because(format!("No decoder could be made: {error}."));
    let decoder: Box<dyn Read> = match ImageFormat::of_container(&start) {
        Some(ImageFormat::Gzip) => Box::new(GzipMembers(Some(GzDecoder::new(stream)))),
        Some(ImageFormat::Bzip2) => Box::new(MultiBzDecoder::new(stream)),
        Some(ImageFormat::Xz) => {
            let xz = Stream::new_stream_decoder((1 << MAX_WINDOW_LOG) + MIB, CONCATENATED);
            Box::new(XzDecoder::new_stream(stream, xz.map_err(|error| no_decoder(error.into()))?))
        }
        Some(ImageFormat::Zstd) => {
            let mut decoder = zstd::Decoder::with_buffer(stream).map_err(no_decoder)?;
            decoder.window_log_max(MAX_WINDOW_LOG).map_err(no_decoder)?;
            Box::new(decoder)
        }
        _ => return Ok((false, Box::new(stream))),
    };
    Ok((true, Box::new(WithRemedy(decoder))))
}

/// As gzip does, it passes over what follows the last member. OpenWrt's images have their signature there.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            let count = member.read(buffer)?;
            if count > 0 {
                return Ok(count);
            }
            let rest = member.get_mut().fill_buf()?;
            let goes_on = !rest.is_empty() && rest.iter().zip(GZIP_MAGIC).all(|(byte, magic)| *byte == magic);
            self.0 = self.0.take().filter(|_| goes_on).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

struct WithRemedy<R>(R);

impl<R: Read> Read for WithRemedy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            // zstd's failures come only as text.
            let is_ours = error.get_ref().is_some_and(|inner| inner.is::<Error>());
            if is_ours || !error.to_string().contains("memory") {
                return error;
            }
            let details = "The image was compressed with a window larger than 128 MiB. \
                           Compress it with at most `xz -9`, or `zstd --long=27`.";
            ErrorKind::InvalidImage.because(details).into()
        })
    }
}
