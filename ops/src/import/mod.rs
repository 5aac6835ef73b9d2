//! Taking a running fleet over: `ironlease import`, `cutover` and `observe`.

mod cutover;
mod report;
mod source;
mod translate;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use ironlease_drivers::transport::Trust;
use ironlease_openstack::Service;
use ironlease_types::fleet::EntryKind;

pub use self::cutover::{Cutover, Selection};
use self::report::ImportSummary;
use self::source::Source;
use self::translate::{Mapping, Translator};
use crate::client::{Client, Console, batch};
use crate::roster::{Problem, Roster};

#[derive(Subcommand)]
pub enum Action {
    /// Read an Ironic, or another Ironlease; nothing there is changed
    Ironic(Box<Options>),
}

#[derive(clap::Args)]
pub struct Options {
    /// Its API, such as http://ironic.example:6385; with --source-cloud, by default the one in the catalogue
    #[arg(value_name = "URL", required_unless_present = "source_cloud")]
    source: Option<String>,
    /// Log in to the source through Keystone, with this entry of clouds.yaml. It must see every node
    #[arg(long, value_name = "NAME", conflicts_with_all = ["source_token", "source_username"])]
    source_cloud: Option<String>,
    /// Only the nodes of this conductor group; '' is the default group
    #[arg(long, value_name = "GROUP")]
    conductor_group: Option<String>,
    /// A file as for enroll, with the BMC passwords that the source masks
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// Replace a value of the nodes, as in boot_interface:pxe=ipxe; may be repeated
    #[arg(long, value_name = "FIELD:OLD=NEW")]
    map: Vec<Mapping>,
    /// Check everything, report, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// A token for the source, such as `openstack token issue` prints
    #[arg(long, env = "IRONLEASE_SOURCE_TOKEN", hide_env_values = true)]
    source_token: Option<String>,
    /// A user of the source's HTTP basic login
    #[arg(long, env = "IRONLEASE_SOURCE_USERNAME")]
    source_username: Option<String>,
    /// That user's password; the variable keeps it out of the process list
    #[arg(long, env = "IRONLEASE_SOURCE_PASSWORD", hide_env_values = true)]
    source_password: Option<String>,
    /// The certificate authorities of the source, as a PEM file
    #[arg(long, env = "IRONLEASE_SOURCE_CA_FILE", value_name = "FILE")]
    source_ca_file: Option<PathBuf>,
}

impl Action {
    pub async fn run(self, console: &Console) -> Result<()> {
        let Self::Ironic(mut options) = self;
        let credentials = options.credentials()?;
        options.log_in_to_cloud().await?;
        let url = options
            .source
            .as_deref()
            .unwrap_or_default()
            .trim()
            .trim_end_matches('/')
            .trim_end_matches("/v1");
        ensure!(
            url != console.client.url(),
            "the source is the conductor itself; name the conductor with --url"
        );
        let login = [&options.source_token, &options.source_username, &options.source_password];
        let client = Client::logging_in(url, options.source_ca_file.as_deref(), login)
            .context("cannot use the source")?;
        let group = options.conductor_group.as_deref();
        let remedy = match options.source_cloud {
            Some(_) => "give --source-cloud an entry of clouds.yaml with the system scope",
            None => "give --source-cloud, --source-token, or --source-username and its password",
        };
        let source = Source::read(&client, group, remedy).await?;

        ensure!(
            options.source_cloud.is_none() || group.is_some() || source.of(EntryKind::Node).next().is_some(),
            "the source shows this login no node. Ironic shows a project only its own; use the system scope"
        );

        let idents =
            credentials.rows.iter().filter_map(|row| Some((row.text("uuid").or(row.text("name"))?, row)));
        let mut report = ImportSummary::new(options.dry_run);
        let translator =
            Translator { credentials: idents.collect::<BTreeMap<_, _>>(), mappings: &options.map };
        let groups = translator.groups(&source, &mut report);
        let reports =
            batch::send_in_order(&console.client, "/fleet/v1/imports", options.dry_run, &groups).await?;
        report.add_outcomes(&groups, &reports);
        report.add_departed(&console.client, &source, group).await?;
        report.show(console)
    }
}

impl Options {
    /// Takes the source's token, and what else is not given, from the entry of `clouds.yaml`.
    async fn log_in_to_cloud(&mut self) -> Result<()> {
        let Some(name) = &self.source_cloud else { return Ok(()) };
        let cloud = crate::openstack::cloud(name, None)?;
        let (token, scope) = cloud.own_token().await?;
        let mut roles = scope["roles"].as_array().into_iter().flatten();
        // Ironic would answer 500.
        ensure!(
            scope["system"].is_object() || roles.any(|role| role["name"] == "service"),
            "the cloud {name} logs in to a project, which sees only its own nodes; give an entry with the system scope"
        );
        self.source_token = Some(token.expose().into());
        if self.source.is_none() {
            self.source = Some(cloud.endpoint(Service::Baremetal).await?);
        }
        if let (Trust::Authorities(file), None) = (cloud.entry.trust, &self.source_ca_file) {
            self.source_ca_file = Some(file);
        }
        Ok(())
    }

    fn credentials(&self) -> Result<Roster> {
        let Some(file) = &self.credentials else { return Ok(Roster::default()) };
        let mut roster = Roster::read(file, None)?;
        roster.print_notes();
        roster.check_repeats();
        if roster.problems.is_empty() {
            return Ok(roster);
        }
        Err(Problem::report(roster.problems, file, "nothing was imported"))
    }
}
