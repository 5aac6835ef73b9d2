//! The subcommands that talk to a running conductor.

pub(crate) mod batch;
mod events;
mod follow;
mod groups;
mod http;
mod instances;
mod inventory;
mod lists;
mod nodes;
pub(crate) mod output;
mod rollouts;
mod selection;
mod serial;
pub(crate) mod tickets;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use reqwest::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::events::EventStream;
pub(crate) use self::http::direct_client;
pub use self::http::{Client, Failure};
use self::output::Columns;
pub(crate) use self::output::{printable, say};
use self::selection::Listing;

/// How often a command that waits asks again.
const POLL_PERIOD: std::time::Duration = std::time::Duration::from_millis(200);
/// How many records a command acts on at a time.
pub(crate) const AT_ONCE: usize = 64;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run an image on whichever node can take it
    Instance(Family<instances::Action>),
    /// Run an image on so many nodes, all or none
    Group(Family<groups::Action>),
    /// Change many machines a few at a time, and stop at a failure
    Rollout(Family<rollouts::Action>),
    /// Keep the image catalogue
    Image(Family<lists::ImageAction>),
    /// Keep the networks that addresses come from
    Network(Family<inventory::NetworkAction>),
    /// Keep the public keys that instances can be given
    Keypair(Family<inventory::KeypairAction>),
    /// Read and resolve repair tickets
    Ticket(Family<tickets::Action>),
    /// Read what failed, and whose fault it was
    Hint(Family<lists::HintAction>),
    /// List nodes, give many the same verb, and open a serial console
    Node(Family<nodes::Action>),
    /// List and evict conductors
    Conductor(Family<lists::ConductorAction>),
    /// See how webhooks are served, and deal with dead letters
    Webhook(Family<lists::WebhookAction>),
    /// Print events as they happen
    Events(Single<events::Options>),
    /// Show what exists with no owner, and what is recorded and gone; exit 1 if there is any
    Audit(Single<inventory::Audit>),
    /// Create or update the nodes that a CSV, YAML or JSON file lists, and take them into the pool
    Enroll(Single<crate::roster::Enroll>),
    /// Write the nodes, without their secrets, as a file that enroll takes
    Export(Single<crate::roster::Export>),
    /// Copy a fleet from another service; its nodes are only observed until the cutover
    Import(Family<crate::import::Action>),
    /// Compare imported or restored nodes with their machines, and begin to command those that agree
    Cutover(Single<crate::import::Cutover>),
    /// Undo a cutover: stop commanding nodes, and only observe them
    Observe(Single<crate::import::Selection>),
}

#[derive(Args)]
pub(crate) struct Family<A: Subcommand> {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    action: A,
}

#[derive(Args)]
pub(crate) struct Single<A: Args> {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    action: A,
}

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 done, 3 the request's fault, 4 a host's, 5 the service's, 2 bad usage, 1 anything else."
)]
pub(crate) struct Connection {
    /// Any conductor of the cluster
    #[arg(
        long,
        global = true,
        env = "IRONLEASE_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:6385"
    )]
    url: String,
    /// Log in with this token; the variable keeps it out of the process list
    #[arg(long, global = true, env = "IRONLEASE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Log in as this user, with --password; a token is then not used
    #[arg(long, global = true, env = "IRONLEASE_USERNAME")]
    username: Option<String>,
    /// That user's password; the variable keeps it out of the process list
    #[arg(long, global = true, env = "IRONLEASE_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Trust the certificate authorities in this PEM file, in place of the system's
    #[arg(long, global = true, env = "IRONLEASE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Print JSON, for programs
    #[arg(long, global = true)]
    json: bool,
}

/// A client, and how to print what it gets.
pub(crate) struct Console {
    pub client: Client,
    pub as_json: bool,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Instance(it) => it.connection.run(it.action, instances::Action::run).await,
            Self::Group(it) => it.connection.run(it.action, groups::Action::run).await,
            Self::Rollout(it) => it.connection.run(it.action, rollouts::Action::run).await,
            Self::Image(it) => it.connection.run(it.action, lists::ImageAction::run).await,
            Self::Network(it) => it.connection.run(it.action, inventory::NetworkAction::run).await,
            Self::Keypair(it) => it.connection.run(it.action, inventory::KeypairAction::run).await,
            Self::Ticket(it) => it.connection.run(it.action, tickets::Action::run).await,
            Self::Hint(it) => it.connection.run(it.action, lists::HintAction::run).await,
            Self::Node(it) => it.connection.run(it.action, nodes::Action::run).await,
            Self::Conductor(it) => it.connection.run(it.action, lists::ConductorAction::run).await,
            Self::Webhook(it) => it.connection.run(it.action, lists::WebhookAction::run).await,
            Self::Events(it) => it.connection.run(it.action, events::Options::follow).await,
            Self::Audit(it) => it.connection.run(it.action, inventory::Audit::run).await,
            Self::Enroll(it) => it.connection.run(it.action, crate::roster::Enroll::run).await,
            Self::Export(it) => it.connection.run(it.action, crate::roster::Export::run).await,
            Self::Import(it) => it.connection.run(it.action, crate::import::Action::run).await,
            Self::Cutover(it) => it.connection.run(it.action, crate::import::Cutover::run).await,
            Self::Observe(it) => it.connection.run(it.action, crate::import::Selection::observe).await,
        }
    }
}

impl Connection {
    async fn run<A>(self, action: A, run: impl AsyncFnOnce(A, &Console) -> Result<()>) -> Result<()> {
        let login = [&self.token, &self.username, &self.password];
        let client = Client::logging_in(&self.url, self.ca_file.as_deref(), login)?;
        let outcome = run(action, &Console { client, as_json: self.json }).await;
        if self.json
            && let Some(failure) = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Failure>())
        {
            say(format!("{:#}", failure.body))?;
        }
        outcome
    }
}

/// `/fleet/v1/<plural>/<ident>`, with a user's text kept as one segment.
pub(crate) fn path_of(plural: &str, ident: &str) -> String {
    let segment: String = url::form_urlencoded::byte_serialize(ident.as_bytes()).collect();
    format!("/fleet/v1/{plural}/{}", segment.replace('+', "%20"))
}

/// The parameters that have a value.
pub(crate) fn query(parameters: &[(&str, Option<&str>)]) -> String {
    let set = parameters.iter().filter_map(|(name, value)| Some((name, (*value)?)));
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(set).finish()
}

/// Reads an answer as its type. What is printed is the answer itself, which may have more members.
pub(crate) fn typed<T: DeserializeOwned>(answer: &Value) -> Result<T> {
    T::deserialize(answer)
        .context("the answer cannot be read; is the server an Ironlease conductor of this release?")
}

impl Console {
    fn show(&self, item: &Value) -> Result<()> {
        say(if self.as_json { format!("{item:#}") } else { output::record(item) })
    }

    fn show_all(&self, items: &[Value], columns: &Columns) -> Result<()> {
        say(if self.as_json { format!("{:#}", json!(items)) } else { output::table(items, columns) })
    }

    async fn get(&self, plural: &str, ident: &str) -> Result<()> {
        self.show(&self.client.get(&path_of(plural, ident)).await?)
    }

    /// `route` is a collection's name, with any query.
    async fn find(&self, route: &str, listing: &Listing, columns: &Columns) -> Result<Vec<Value>> {
        listing.apply(self.client.list(&format!("/fleet/v1/{route}")).await?, columns)
    }

    async fn list(&self, route: &str, listing: &Listing, columns: &Columns) -> Result<()> {
        self.show_all(&self.find(route, listing, columns).await?, columns)
    }

    async fn create(&self, plural: &str, body: impl Serialize) -> Result<()> {
        self.show(&self.client.post(&format!("/fleet/v1/{plural}"), json!(body)).await?)
    }

    async fn delete(&self, plural: &str, ident: &str, done: &str) -> Result<()> {
        self.client.delete(&path_of(plural, ident)).await?;
        self.done(done)
    }

    /// Says what was done, for a command whose answer has no body.
    fn done(&self, what: &str) -> Result<()> {
        say(if self.as_json { json!({"done": what}).to_string() } else { printable(what) })
    }

    /// Prints the lines for people, or the document for programs.
    pub fn report(&self, document: &Value, lines: &[String]) -> Result<()> {
        if self.as_json {
            self.show(document)
        } else {
            lines.iter().try_for_each(|line| say(printable(line)))
        }
    }

    /// As [`report`](Self::report), but fails if any were `refused`, and the failure then has the document.
    pub fn conclude(&self, mut body: Value, lines: &[String], what: &str, refused: usize) -> Result<()> {
        if refused == 0 || !self.as_json {
            self.report(&body, lines)?;
        }
        body["detail"] = format!("{what}: {refused}").into();
        if refused == 0 { Ok(()) } else { Err(Failure { status: Some(StatusCode::CONFLICT), body }.into()) }
    }

    /// Progress goes to standard error, so that standard output stays one document.
    pub fn progress(&self, what: &str) {
        if !self.as_json {
            eprintln!("{}", printable(what));
        }
    }
}
