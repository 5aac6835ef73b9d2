//! OpenStack's config drive: a FAT image from which cloud-init reads what a server is told at boot.

use std::fmt;
use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use fatfs::{Date, DateTime, FatType, FileSystem, FormatVolumeOptions, FsOptions, Time, TimeProvider};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use ironlease_types::{Cause, Evidence, MAX_PACKED_CHARS, Sealed};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Of all files together. It keeps the number of clusters within FAT12's.
pub const MAX_CONTENT_BYTES: usize = 8 << 20;
/// The size of the partition that an agent makes for it.
const MAX_IMAGE_BYTES: u64 = 64 << 20;
const SMALL_CHARS: usize = 64 << 10;
const CLUSTER_BYTES: usize = 4096;
/// Holds the tables, the directories and the unused ends of the files.
const OVERHEAD_BYTES: usize = 128 << 10;
const LABEL: [u8; 11] = *b"config-2   ";
/// Linux mounts no FAT whose sectors are smaller than its disk's.
const SECTOR_BYTES: usize = 4096;
const SECTOR_COUNT: Range<usize> = 19..21;
const VOLUME_ID: Range<usize> = 39..43;
const FOLDER: &str = "openstack/latest";
const META_DATA: &str = "meta_data.json";
const NETWORK_DATA: &str = "network_data.json";
const USER_DATA: &str = "user_data";
const VENDOR_DATA: &str = "vendor_data.json";

#[derive(Clone, PartialEq, Eq)]
pub struct ConfigDrive {
    /// cloud-init ignores a drive unless this has a `uuid`.
    pub meta_data: Value,
    pub network_data: Option<Value>,
    pub user_data: Option<Vec<u8>>,
    pub vendor_data: Option<Value>,
}

/// Any of the fields may hold a secret.
impl fmt::Debug for ConfigDrive {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ConfigDrive").finish_non_exhaustive()
    }
}

impl ConfigDrive {
    /// Reads the JSON form of Ironic's `configdrive`, in which every key may be absent or null.
    pub fn from_json(value: &Value) -> Result<Self, Evidence> {
        const KEYS: [&str; 4] = ["meta_data", "network_data", "user_data", "vendor_data"];
        let keys = KEYS.join(", ");
        let fields =
            value.as_object().ok_or_else(|| invalid(format!("configdrive must be an object of {keys}.")))?;
        if let Some(unknown) = fields.keys().find(|key| !KEYS.contains(&key.as_str())) {
            return Err(invalid(format!("configdrive takes {keys}, and not {unknown}.")));
        }
        let object = |key: &str| match &value[key] {
            Value::Null => Ok(None),
            object @ Value::Object(_) => Ok(Some(object.clone())),
            _ => Err(invalid(format!("configdrive.{key} must be an object."))),
        };
        let user_data = match &value["user_data"] {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            json @ (Value::Object(_) | Value::Array(_)) => Some(json.to_string()),
            _ => return Err(invalid("configdrive.user_data must be a string, an object or a list.")),
        };
        Ok(Self {
            meta_data: object("meta_data")?.unwrap_or_else(|| json!({})),
            network_data: object("network_data")?,
            user_data: user_data.map(String::into_bytes),
            vendor_data: object("vendor_data")?,
        })
    }
}

/// The file system image of a drive in any form but a URL.
pub fn image_of(drive: &ironlease_types::ConfigDrive) -> Result<Vec<u8>, Evidence> {
    match drive {
        ironlease_types::ConfigDrive::Parts(parts) => {
            build(&ConfigDrive::from_json(&serde_json::from_str(parts.expose()).unwrap_or_default())?)
        }
        ironlease_types::ConfigDrive::Packed(text) => unpack(Ok(GzDecoder::new(decoded(text)))),
        ironlease_types::ConfigDrive::Compact(text) => unpack(zstd::Decoder::new(decoded(text))),
        ironlease_types::ConfigDrive::Url(_) => {
            Err(invalid("configdrive is a URL, which only an agent fetches."))
        }
    }
}

fn decoded(text: &Sealed) -> Cursor<Vec<u8>> {
    Cursor::new(BASE64_STANDARD.decode(text.expose()).unwrap_or_default())
}

fn unpack(decoder: io::Result<impl Read>) -> Result<Vec<u8>, Evidence> {
    let mut image = Vec::new();
    match decoder.and_then(|decoder| decoder.take(MAX_IMAGE_BYTES + 1).read_to_end(&mut image)) {
        Ok(size) if size as u64 <= MAX_IMAGE_BYTES => Ok(image),
        _ => {
            Err(invalid(format!("configdrive is damaged, or unpacks to more than {MAX_IMAGE_BYTES} bytes.")))
        }
    }
}

/// Whether a client's packed drive is [`compacted`] before it is stored.
pub fn is_large(packed: &str) -> bool {
    packed.len() > SMALL_CHARS
}

/// An ISO has the user data once for each version of its layout, and those copies are too far apart for gzip to see.
pub fn compacted(drive: &Value) -> Result<String, Evidence> {
    let packed = ironlease_types::ConfigDrive::parse(drive)?;
    let compact = zstd::encode_all(&image_of(&packed)?[..], zstd::DEFAULT_COMPRESSION_LEVEL);
    let compact = BASE64_STANDARD
        .encode(compact.map_err(|error| Evidence::new(Cause::InternalError, error.to_string()))?);
    if compact.len() > MAX_PACKED_CHARS {
        let (has, most) = (compact.len() >> 10, MAX_PACKED_CHARS >> 10);
        return Err(invalid(format!(
            "configdrive takes {has} KiB at its smallest, and the limit is {most}. Send less in it, or give its URL."
        )));
    }
    Ok(compact)
}

/// In gzip and base64, as agents take it.
pub fn pack(image: &[u8]) -> Result<String, Evidence> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    let packed = packer.write_all(image).and_then(|()| packer.finish());
    packed
        .map(|bytes| BASE64_STANDARD.encode(bytes))
        .map_err(|error| Evidence::new(Cause::InternalError, error.to_string()))
}

/// The same drive always gives the same bytes.
pub fn build(drive: &ConfigDrive) -> Result<Vec<u8>, Evidence> {
    let encode = |value: &Value| value.to_string().into_bytes();
    let files = [
        (META_DATA, Some(encode(&drive.meta_data))),
        (NETWORK_DATA, drive.network_data.as_ref().map(encode)),
        (USER_DATA, drive.user_data.clone()),
        (VENDOR_DATA, drive.vendor_data.as_ref().map(encode)),
    ];
    let files: Vec<_> = files.into_iter().filter_map(|(name, content)| Some((name, content?))).collect();
    let size: usize = files.iter().map(|(_, content)| content.len()).sum();
    if size > MAX_CONTENT_BYTES {
        return Err(invalid(format!(
            "The config drive holds {size} bytes, and may hold {MAX_CONTENT_BYTES}."
        )));
    }
    let mut image = vec![0; size.next_multiple_of(CLUSTER_BYTES) + OVERHEAD_BYTES];
    fill(&mut image, &files).map_err(|error| {
        Evidence::new(Cause::InternalError, format!("A config drive could not be built: {error}."))
    })?;
    let id = volume_id(&image);
    image[VOLUME_ID].copy_from_slice(&id);
    Ok(image)
}

/// Reads back what `build` made, and nothing else: `fatfs` is not made for damaged images.
pub fn read(image: &[u8]) -> Result<ConfigDrive, Evidence> {
    // The partition that holds it is larger.
    let sectors =
        image.get(SECTOR_COUNT).and_then(|count| count.try_into().ok()).map_or(0, u16::from_le_bytes);
    let image = image.get(..usize::from(sectors) * SECTOR_BYTES).unwrap_or_default();
    if image.len() < OVERHEAD_BYTES || image[VOLUME_ID] != volume_id(image) {
        return Err(invalid("The image is not a config drive as Ironlease builds them."));
    }
    read_files(&mut image.to_vec())
        .map_err(|error| invalid(format!("The config drive is unreadable: {error}.")))
}

fn fill(image: &mut [u8], files: &[(&str, Vec<u8>)]) -> io::Result<()> {
    let options = FormatVolumeOptions::new().fat_type(FatType::Fat12).bytes_per_cluster(CLUSTER_BYTES as u32);
    let options = options.bytes_per_sector(SECTOR_BYTES as u16).volume_label(LABEL);
    fatfs::format_volume(Cursor::new(&mut *image), options)?;
    let volume = mount(image)?;
    volume.root_dir().create_dir("openstack")?;
    volume.root_dir().create_dir(FOLDER)?;
    volume.unmount()?;
    repair_dot_entries(image);

    let volume = mount(image)?;
    for (name, content) in files {
        volume.root_dir().create_file(&format!("{FOLDER}/{name}"))?.write_all(content)?;
    }
    volume.unmount()
}

/// `fatfs` 0.3 gives `.` and `..` long names, which pushes them out of the first two entries of a
/// directory, where FAT wants them. This runs before there is any file that could look like a directory.
fn repair_dot_entries(image: &mut [u8]) {
    const ENTRY_BYTES: usize = 32;
    let mut deleted = [0; ENTRY_BYTES];
    deleted[0] = 0xe5;
    for sector in image.chunks_exact_mut(SECTOR_BYTES) {
        if let [first, second, third, fourth, ..] = sector.as_chunks_mut::<ENTRY_BYTES>().0
            && second.starts_with(b".  ")
            && fourth.starts_with(b".. ")
        {
            (*first, *second, *third, *fourth) = (*second, *fourth, deleted, deleted);
        }
    }
}

fn read_files(image: &mut [u8]) -> io::Result<ConfigDrive> {
    let volume = mount(image)?;
    let bytes = |name: &str| match volume.root_dir().open_file(&format!("{FOLDER}/{name}")) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => {
            let mut content = Vec::new();
            file?.take(MAX_CONTENT_BYTES as u64).read_to_end(&mut content).map(|_| Some(content))
        }
    };
    let json = |name| -> io::Result<Option<Value>> {
        Ok(bytes(name)?.map(|content| serde_json::from_slice(&content)).transpose()?)
    };
    Ok(ConfigDrive {
        meta_data: json(META_DATA)?.ok_or(ErrorKind::NotFound)?,
        network_data: json(NETWORK_DATA)?,
        user_data: bytes(USER_DATA)?,
        vendor_data: json(VENDOR_DATA)?,
    })
}

fn mount(image: &mut [u8]) -> io::Result<FileSystem<Cursor<&mut [u8]>>> {
    FileSystem::new(Cursor::new(image), FsOptions::new().time_provider(&FatEpoch))
}

/// A digest of the rest of the image, so that drives differ in it and damage shows.
fn volume_id(image: &[u8]) -> [u8; 4] {
    let digest = Sha256::new().chain_update(&image[..VOLUME_ID.start]).chain_update(&image[VOLUME_ID.end..]);
    let digest = digest.finalize();
    std::array::from_fn(|index| digest[index])
}

fn invalid(detail: impl AsRef<str>) -> Evidence {
    Evidence::new(Cause::InstanceInfoInvalid, detail).in_field("configdrive")
}

#[derive(Debug)]
struct FatEpoch;

impl TimeProvider for FatEpoch {
    fn get_current_date(&self) -> Date {
        Date { year: 1980, month: 1, day: 1 }
    }

    fn get_current_date_time(&self) -> DateTime {
        DateTime { date: self.get_current_date(), time: Time { hour: 0, min: 0, sec: 0, millis: 0 } }
    }
}
