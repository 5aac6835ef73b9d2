//! Makes qcow2 files in any order of their parts, which qemu-img cannot be told to do.

use std::io::Write;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Plain,
    Deflate,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    L1,
    L2,
    Data,
    /// Unused space, larger than the agent's memory of the stream.
    Gap,
}

pub const CLUSTER: usize = 4096;
const L2_ENTRIES: usize = CLUSTER / 8;

/// Clusters of zeros are left out, except the first, which is stored as garbage under a zero flag.
pub fn build(content: &[u8], packing: Packing, order: &[Section]) -> Vec<u8> {
    let clusters: Vec<_> = content.chunks(CLUSTER).collect();
    let mut entries = vec![0_u64; clusters.len().next_multiple_of(L2_ENTRIES)];
    let (mut file, mut l1_at, mut l2_at) = (vec![0; CLUSTER], 0, 0);
    for section in order {
        let start = file.len().next_multiple_of(CLUSTER);
        let reserved = match section {
            Section::L1 => CLUSTER,
            Section::L2 => entries.len() * 8,
            Section::Gap => 9 << 20,
            Section::Data => 0,
        };
        file.extend_from_slice(&vec![0; start + reserved - file.len()]);
        match section {
            Section::L1 => l1_at = start,
            Section::L2 => l2_at = start,
            Section::Data => store(&mut file, &clusters, packing, &mut entries),
            Section::Gap => {}
        }
    }
    let mut put = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
    for (index, table) in entries.chunks(L2_ENTRIES).enumerate() {
        if table.iter().any(|entry| *entry != 0) {
            put(l1_at + index * 8, &((l2_at + index * CLUSTER) as u64).to_be_bytes());
            put(
                l2_at + index * CLUSTER,
                &table.iter().flat_map(|entry| entry.to_be_bytes()).collect::<Vec<_>>(),
            );
        }
    }
    put(0, b"QFI\xfb\0\0\0\x03");
    put(20, &CLUSTER.ilog2().to_be_bytes());
    put(24, &(content.len() as u64).to_be_bytes());
    put(36, &((entries.len() / L2_ENTRIES) as u32).to_be_bytes());
    put(40, &(l1_at as u64).to_be_bytes());
    put(100, &112_u32.to_be_bytes());
    if packing == Packing::Zstd {
        put(79, &[8]);
        put(104, &[1]);
    }
    file
}

fn store(file: &mut Vec<u8>, clusters: &[&[u8]], packing: Packing, entries: &mut [u64]) {
    if let Some(flagged) = clusters.iter().position(|cluster| crate::rig::is_zero(cluster)) {
        entries[flagged] = file.len() as u64 | 1;
        file.extend([0xbb; CLUSTER]);
    }
    for (cluster, entry) in clusters.iter().zip(entries).filter(|(cluster, _)| !crate::rig::is_zero(cluster))
    {
        let (start, mut cluster) = (file.len() as u64, cluster.to_vec());
        cluster.resize(CLUSTER, 0);
        match packing {
            Packing::Plain => file.extend(cluster),
            Packing::Zstd => file.extend(zstd::encode_all(&cluster[..], 1).unwrap()),
            Packing::Deflate => {
                let mut encoder = flate2::write::DeflateEncoder::new(&mut *file, flate2::Compression::fast());
                encoder.write_all(&cluster).unwrap();
                encoder.finish().unwrap();
            }
        }
        let more_sectors = (file.len() as u64 - 1) / 512 - start / 512;
        let compression = (1 << 62) | (more_sectors << (70 - CLUSTER.ilog2()));
        *entry = start | if packing == Packing::Plain { 0 } else { compression };
    }
}
