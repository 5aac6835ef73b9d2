//! The commands that are one call each.

use anyhow::Result;
use clap::Subcommand;
use ironlease_types::Architecture;
use ironlease_types::fleet::NewImage;
use ironlease_types::hardware::BootMode;
use serde_json::Value;

use super::output::Columns;
use super::selection::Listing;
use super::{Console, path_of, query};

#[derive(Subcommand)]
pub enum ImageAction {
    /// Add an image to the catalogue
    Add {
        name: String,
        #[arg(value_name = "URL")]
        location: String,
        /// A digest, bare or as algorithm:hex, or the URL of a file of digests
        #[arg(long)]
        checksum: Option<String>,
        /// x86_64 or aarch64; by default what its content shows, as are the next two
        #[arg(long)]
        architecture: Option<Architecture>,
        /// uefi or bios, if it boots in only that mode
        #[arg(long)]
        boot_mode: Option<BootMode>,
        /// What a disk image takes once it is unpacked
        #[arg(long)]
        disk_bytes: Option<u64>,
        /// phone_home or tcp:PORT, for instances that name no check
        #[arg(long)]
        boot_check: Option<String>,
    },
    /// List the catalogue
    List(Listing),
    /// Show one image
    Show { image: String },
    /// Take an image out of the catalogue; instances that run it are not affected
    Delete { image: String },
}

impl ImageAction {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        const COLUMNS: &Columns = &["name", "format", "bytes=size_bytes", "url"];
        match self {
            Self::Add { name, location: url, checksum, architecture, boot_mode, disk_bytes, boot_check } => {
                console
                    .create(
                        "images",
                        NewImage { name, url, checksum, architecture, boot_mode, disk_bytes, boot_check },
                    )
                    .await
            }
            Self::List(listing) => console.list("images", &listing, COLUMNS).await,
            Self::Show { image } => console.get("images", &image).await,
            Self::Delete { image } => {
                console.delete("images", &image, &format!("Deleted the image {image}.")).await
            }
        }
    }
}

#[derive(Subcommand)]
pub enum HintAction {
    /// List hints, newest first
    List {
        #[arg(long)]
        node: Option<String>,
        #[arg(long)]
        instance: Option<String>,
        #[arg(long, value_parser = ["client", "host", "service"])]
        fault: Option<String>,
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
    },
}

impl HintAction {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        const COLUMNS: &Columns = &["at", "fault", "certainty", "code", "message"];
        let Self::List { node, instance, fault, limit } = self;
        let limit = limit.to_string();
        let filters = [
            ("node", node.as_deref()),
            ("instance", instance.as_deref()),
            ("fault", fault.as_deref()),
            ("limit", Some(&limit)),
        ];
        let page = console.client.get(&format!("/fleet/v1/hints?{}", query(&filters))).await?;
        console.show_all(page["hints"].as_array().map_or(&[], Vec::as_slice), COLUMNS)
    }
}

#[derive(Subcommand)]
pub enum ConductorAction {
    /// List the live conductors
    List(Listing),
    /// End a conductor's lease, so that the others take over its work
    Evict { conductor: String },
    /// Have the conductor at --url hand its work over, and take none until it is restarted
    Drain {
        /// Even if it is the last of its group, whose nodes then wait
        #[arg(long)]
        force: bool,
    },
}

impl ConductorAction {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        const COLUMNS: &Columns =
            &["name", "group=conductor_group", "version", "joined=joined_at", "reservations"];
        match self {
            Self::List(listing) => console.list("conductors", &listing, COLUMNS).await,
            Self::Drain { force } => {
                let path = format!("/fleet/v1/drain?force={force}");
                console.show(&console.client.call(reqwest::Method::POST, &path, None).await?)
            }
            Self::Evict { conductor } => {
                let done = format!("Evicted {conductor}. If it is alive, it joins again.");
                console.delete("conductors", &conductor, &done).await
            }
        }
    }
}

#[derive(Subcommand)]
pub enum WebhookAction {
    /// List the webhooks, with the conductors that can serve each
    List(Listing),
    /// List the events that could not be delivered
    DeadLetters(Listing),
    /// Deliver a dead letter again
    Retry { dead_letter: String },
    /// Give a dead letter up
    Discard { dead_letter: String },
}

impl WebhookAction {
    pub(super) async fn run(self, console: &Console) -> Result<()> {
        const WEBHOOKS: &Columns = &["url", "events", "conductors", "dead letters=dead_letters", "uuid"];
        const LETTERS: &Columns = &["uuid", "at", "event=event/type", "url", "error"];
        match self {
            Self::List(listing) => console.list("webhooks", &listing, WEBHOOKS).await,
            Self::DeadLetters(listing) => console.list("dead_letters", &listing, LETTERS).await,
            Self::Retry { dead_letter } => {
                let path = format!("{}/retry", path_of("dead_letters", &dead_letter));
                console.client.post(&path, Value::Null).await?;
                console.done("It will be tried once more, and leaves the list if it arrives.")
            }
            Self::Discard { dead_letter } => console.delete("dead_letters", &dead_letter, "Discarded.").await,
        }
    }
}
