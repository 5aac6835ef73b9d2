//! `ironlease node console`: a machine's serial console in this terminal.

use std::fs::File;
use std::io::{IsTerminal, Read, Write, stdin, stdout};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use futures_util::{SinkExt, StreamExt};
use ironlease_types::fleet::ConsoleNotice;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use reqwest::{Method, Upgraded};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::sync::CancellationToken;

use super::{Client, Failure, path_of, printable, query, typed};

/// Ctrl-]
const ESCAPE: u8 = 0x1d;
/// A conductor pings every 5 s.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const RECONNECT_FOR: Duration = Duration::from_mins(5);

type Socket = WebSocketStream<Upgraded>;

#[derive(Args)]
pub struct Options {
    node: String,
    /// Further conductors, for when the one at --url is gone. A balancer's URL needs none
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ',',
        env = "IRONLEASE_OTHER_URLS",
        hide_env_values = true
    )]
    other_urls: Vec<String>,
}

impl Options {
    pub(super) async fn open(self, client: &Client) -> Result<()> {
        let others = self.other_urls.iter().map(|url| client.at(url));
        let clients = [Ok(client.clone())].into_iter().chain(others).collect::<Result<Vec<_>>>()?;
        let (socket, place) = connect(&clients, &Place { node: self.node, seat: None }).await?;
        let (terminated, left) = (crate::os::termination()?, CancellationToken::new());
        let raw_mode = RawMode::begin()?;
        if raw_mode.is_some() {
            tell("Ctrl-] leaves the console.");
        }
        let typed = read_keys(raw_mode.is_some(), left.clone());
        tokio::select! {
            biased;
            () = left.cancelled() => Ok(()),
            () = terminated => Ok(()),
            ended = stay_connected(&clients, socket, place, typed) => ended,
        }
    }
}

/// Where a connection leads. A name could pass to another node, so after the first it has the node's UUID.
struct Place {
    node: String,
    seat: Option<String>,
}

async fn stay_connected(
    clients: &[Client],
    mut socket: Socket,
    mut place: Place,
    mut typed: mpsc::Receiver<Vec<u8>>,
) -> Result<()> {
    let screen = write_screen();
    loop {
        exchange(socket, &mut typed, &screen).await?;
        tell("The connection to the conductor has ended. Trying again.");
        let lost_at = Instant::now();
        (socket, place) = loop {
            sleep(RECONNECT_PAUSE).await;
            // What was typed for a screen that nobody could see must not arrive later.
            while typed.try_recv().is_ok() {}
            match connect(clients, &place).await {
                Err(error) if is_passing(&error) && lost_at.elapsed() < RECONNECT_FOR => {}
                connected => break connected?,
            }
        };
    }
}

fn is_passing(error: &anyhow::Error) -> bool {
    Failure::status_of(error).is_none_or(|status| status.is_server_error())
}

/// At the first conductor that can answer.
async fn connect(clients: &[Client], place: &Place) -> Result<(Socket, Place)> {
    let mut outcome = Err(anyhow::anyhow!("no conductor is named"));
    for client in clients {
        outcome = timeout(LONGEST_SILENCE, connect_at(client, place))
            .await
            .unwrap_or_else(|_| bail!("the conductor does not answer"));
        if !outcome.as_ref().is_err_and(is_passing) {
            break;
        }
    }
    outcome
}

async fn connect_at(client: &Client, Place { node, seat }: &Place) -> Result<(Socket, Place)> {
    let node: String = typed(&client.get(&path_of("nodes", node)).await?["uuid"])?;
    let request = client
        .request(
            Method::GET,
            &format!("{}/console?{}", path_of("nodes", &node), query(&[("seat", seat.as_deref())])),
        )
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", generate_key());
    let response = client.send(request).await?;
    let seat = response.headers().get("x-ironlease-seat").and_then(|seat| seat.to_str().ok()).map(Into::into);
    let socket = WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, None).await;
    Ok((socket, Place { node, seat }))
}

/// Returns when the connection breaks, and fails if the conductor has ended the console.
async fn exchange(
    socket: Socket,
    typed: &mut mpsc::Receiver<Vec<u8>>,
    screen: &mpsc::Sender<Vec<u8>>,
) -> Result<()> {
    let (mut sink, mut stream) = socket.split();
    let writing = async {
        while let Some(keys) = typed.recv().await
            && sink.send(Message::binary(keys)).await.is_ok()
        {}
        // The output goes on after the end of the input.
        std::future::pending().await
    };
    let reading = async {
        while let Ok(Some(Ok(message))) = timeout(LONGEST_SILENCE, stream.next()).await {
            match message {
                Message::Binary(bytes) => {
                    screen.send(bytes.into()).await.context("standard output is closed")?
                }
                Message::Text(text) => match serde_json::from_str(&text)? {
                    ConsoleNotice { message, is_final: true } => bail!("{}", printable(&message)),
                    ConsoleNotice { message, .. } => tell(&message),
                },
                _ => {}
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        ended = reading => ended,
        ended = writing => ended,
    }
}

/// On standard error, so that standard output has only the machine's bytes.
fn tell(message: &str) {
    eprint!("\r\n[{}]\r\n", printable(message));
}

/// On a thread of its own, because a read of standard input cannot be cancelled.
fn read_keys(has_escape: bool, left: CancellationToken) -> mpsc::Receiver<Vec<u8>> {
    let (sender, typed) = mpsc::channel(1024);
    std::thread::spawn(move || {
        let mut keys = [0; 1024];
        while let Ok(length @ 1..) = stdin().read(&mut keys) {
            if has_escape && keys[..length].contains(&ESCAPE)
                || sender.blocking_send(keys[..length].to_vec()).is_err()
            {
                break;
            }
        }
        // A terminal's input ends only when the terminal is gone.
        if has_escape {
            left.cancel();
        }
    });
    typed
}

/// On a thread of its own too, so that the console can be left while standard output is blocked.
fn write_screen() -> mpsc::Sender<Vec<u8>> {
    let (screen, mut shown) = mpsc::channel::<Vec<u8>>(1);
    // Not through `stdout()`, whose lock the end of the process would wait for.
    let output = stdout().as_fd().try_clone_to_owned().map(File::from);
    std::thread::spawn(move || {
        let Ok(mut output) = output else { return };
        while shown.blocking_recv().is_some_and(|bytes| output.write_all(&bytes).is_ok()) {}
    });
    screen
}

/// Each key goes to the machine as it is, Ctrl-C too, until this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn begin() -> Result<Option<Self>> {
        if !stdin().is_terminal() {
            return Ok(None);
        }
        let before = tcgetattr(stdin())?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(stdin(), SetArg::TCSANOW, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), SetArg::TCSANOW, &self.0);
        // The machine may have left a colour set, or the cursor hidden.
        eprintln!("\x1b[0m\x1b[?25h");
    }
}
