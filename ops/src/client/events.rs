//! `ironlease events`.

use anyhow::{Context, Result, bail};
use reqwest::{Method, Response};
use serde_json::Value;

use super::output::cell;
use super::{Client, Console, query, say};

#[derive(clap::Args)]
pub struct Options {
    /// Event types, such as ticket.*,hint.published
    #[arg(long, default_value = "*")]
    types: String,
    /// Start after this cursor, which --json prints with each event; by default, now
    #[arg(long)]
    after: Option<String>,
}

impl Options {
    pub(super) async fn follow(self, console: &Console) -> Result<()> {
        let mut stream = EventStream::open(&console.client, &self.types, self.after.as_deref()).await?;
        loop {
            let event =
                stream.next().await.with_context(|| format!("to carry on, add --after {}", stream.cursor))?;
            let line = ["at", "type", "data"].map(|key| cell(&event[key]).replace('\n', "; ")).join("  ");
            say(if console.as_json { event.to_string() } else { line })?;
        }
    }
}

/// One connection to the event stream.
pub struct EventStream {
    response: Response,
    unread: Vec<u8>,
    /// Where another connection can carry on.
    pub cursor: String,
}

impl EventStream {
    pub async fn open(client: &Client, types: &str, after: Option<&str>) -> Result<Self> {
        let path = format!("/fleet/v1/events?{}", query(&[("types", Some(types)), ("after", after)]));
        let response = client.send(client.request(Method::GET, &path)).await?;
        let cursor = response
            .headers()
            .get("x-ironlease-cursor")
            .context("the server is not an Ironlease conductor")?;
        Ok(Self { cursor: cursor.to_str()?.to_owned(), response, unread: Vec::new() })
    }

    /// The next event, with its `cursor` added.
    pub async fn next(&mut self) -> Result<Value> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(self.response.chunk().await?.context("the conductor ended the stream")?);
                continue;
            };
            let message = String::from_utf8(self.unread.drain(..end + 2).collect())?;
            let field = |name: &str| message.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            let Some(mut event) =
                field("data:").map(serde_json::from_str::<serde_json::Map<_, _>>).transpose()?
            else {
                continue;
            };
            let Some(cursor) = field("id:") else { bail!("{}", cell(&Value::from(event)["detail"])) };
            self.cursor = cursor.to_owned();
            event.insert("cursor".into(), cursor.into());
            return Ok(event.into());
        }
    }
}
