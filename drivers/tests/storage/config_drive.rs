use ironlease_drivers::config_drive::{ConfigDrive, MAX_CONTENT_BYTES, build, read};
use ironlease_types::Cause;
use serde_json::json;

fn with_user_data(size: usize) -> ConfigDrive {
    ConfigDrive {
        meta_data: json!({}),
        network_data: None,
        user_data: Some(vec![b'.'; size]),
        vendor_data: None,
    }
}

#[test]
fn a_drive_reads_back_and_is_the_same_each_time() {
    let full = json!({"meta_data": {"uuid": "u"}, "network_data": {"links": []}, "user_data": "#!", "vendor_data": {}});
    let from_json = [full, json!({})].map(|json| ConfigDrive::from_json(&json).unwrap());
    for drive in from_json.into_iter().chain([0, 4096, 1 << 20, MAX_CONTENT_BYTES - 2].map(with_user_data)) {
        let image = build(&drive).unwrap();
        assert_eq!(&image[43..54], b"config-2   ");
        assert!(image == build(&drive).unwrap());
        assert_eq!(read(&image), Ok(drive));
    }
    assert_eq!(build(&with_user_data(MAX_CONTENT_BYTES)).unwrap_err().cause, Cause::InstanceInfoInvalid);
}

#[test]
fn a_drive_has_sectors_that_a_4k_disk_can_mount() {
    assert_eq!(build(&with_user_data(1)).unwrap()[11..13], 4096_u16.to_le_bytes());
}

#[test]
fn each_directory_begins_with_its_dot_entries() {
    let image = build(&with_user_data(1)).unwrap();
    let is_directory = |sector: &&[u8]| sector.starts_with(b".  ") && sector[32..].starts_with(b".. ");
    assert_eq!(image.chunks(512).filter(is_directory).count(), 2);
}

#[test]
fn a_damaged_image_is_refused() {
    let mut image = build(&with_user_data(1)).unwrap();
    image[515] ^= 1;
    for damaged in [&image[..], &image[..100], &[]] {
        assert!(read(damaged).is_err());
    }
}

#[test]
fn user_data_is_text_or_serialised_json() {
    for (given, stored) in [(json!("a\n"), "a\n"), (json!({"a": 1}), r#"{"a":1}"#), (json!([1]), "[1]")] {
        let drive = ConfigDrive::from_json(&json!({"user_data": given})).unwrap();
        assert_eq!(drive.user_data.unwrap(), stored.as_bytes());
    }
}

#[test]
fn a_malformed_drive_is_refused_by_key_and_not_quoted() {
    for (given, named) in [
        (json!("hunter2"), "must be an object"),
        (json!({"userdata": "hunter2"}), "not userdata"),
        (json!({"meta_data": "hunter2"}), "configdrive.meta_data"),
        (json!({"user_data": 7}), "configdrive.user_data"),
    ] {
        let detail = ConfigDrive::from_json(&given).unwrap_err().detail;
        assert!(detail.contains(named) && !detail.contains("hunter2"), "{detail}");
    }
}
