//! A console as a WebSocket, behind the API's own logins and TLS.

use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::response::IntoResponse;
use futures_util::future::OptionFuture;
use futures_util::{SinkExt, StreamExt};
use ironlease_model::Node;
use ironlease_model::node::console::Viewer;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::relay::{Relay, Shown};
use super::screen::Screen;
use crate::access::open_stream;
use crate::access::policy::seen;
use crate::call::Call;
use crate::error::{Answer, ApiError};
use crate::route::{Route, Rule, get};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// A ping in each quiet time keeps balancers from closing the connection, and its answer shows that the viewer lives.
const PING_PERIOD: Duration = Duration::from_secs(5);
/// A picture takes in all that has come in this time.
const PICTURE_DELAY: Duration = Duration::from_millis(80);
/// A browser that offers its login as a subprotocol must be answered with one.
const PROTOCOL: &str = "ironlease";
const LONGEST_SILENCE: Duration = Duration::from_mins(1);

pub fn routes() -> Vec<Route> {
    let summary = "Open a node's serial console, as a WebSocket";
    vec![
        get("/fleet/v1/nodes/{id}/console", Rule::Disk(seen::<Node>), open, summary)
            .query("seat:uuid screen:flag")
            .status(101),
    ]
}

async fn open(mut call: Call) -> Answer {
    let viewer = Viewer::logged_in(&call.node().await?, call.own_project());
    call.read(|fleet| viewer.admit(fleet).map(drop)).await?;
    let upgrade = call.upgrade.take().ok_or_else(|| {
        ApiError::invalid("This route is a WebSocket. Use `ironlease node console`, or a WebSocket client.")
    })?;
    let resumes = call.param("seat").map(str::parse).transpose();
    let resumes = resumes
        .map_err(|_| ApiError::invalid("seat must be the X-Ironlease-Seat of the last connection."))?;
    let screen = call.flag("screen")?.then(Screen::default);
    let place = open_stream()?;
    let relay = Relay::begin(call.api.clone(), viewer, &call.origin, call.lapse.clone(), resumes).await?;
    let seat = [("x-ironlease-seat", relay.seat.id.to_string())];
    let ((keyboard, typed), (shown, output)) = (mpsc::channel(1), mpsc::channel(1));
    // If the upgrade fails these ends are dropped, and the relay gives its seat back.
    tokio::spawn(relay.run(typed, shown));
    let upgrade =
        upgrade.protocols([PROTOCOL]).max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    let response = upgrade.on_upgrade(async move |socket| {
        let _place = place;
        carry(socket, keyboard, output, screen).await;
    });
    Ok((seat, response).into_response())
}

/// With a `screen` the viewer is sent pictures of it, in place of the bytes.
async fn carry(
    socket: WebSocket,
    keyboard: mpsc::Sender<Vec<u8>>,
    mut output: mpsc::Receiver<Shown>,
    mut screen: Option<Screen>,
) {
    let (mut sink, mut stream) = socket.split();
    let reading = async {
        while let Ok(Some(Ok(message))) = timeout(LONGEST_SILENCE, stream.next()).await {
            if matches!(message, Message::Binary(_) | Message::Text(_)) {
                // The relay has ended, and its last notice is on its way.
                let _ = keyboard.send(message.into_data().into()).await;
            }
        }
    };
    let writing = async {
        let mut pings = tokio::time::interval(PING_PERIOD);
        let mut picture_at = None;
        loop {
            let message = tokio::select! {
                biased;
                _ = pings.tick() => Message::Ping(Default::default()),
                Some(()) = OptionFuture::from(picture_at.map(sleep_until)) => {
                    picture_at = None;
                    Message::text(json!({"screen": screen.as_mut().map(Screen::picture)}).to_string())
                }
                shown = output.recv() => match (shown, &mut screen) {
                    (Some(Shown::Bytes(bytes)), Some(screen)) => {
                        screen.write(&bytes);
                        picture_at.get_or_insert_with(|| Instant::now() + PICTURE_DELAY);
                        continue;
                    }
                    (Some(Shown::Bytes(bytes)), None) => Message::binary(bytes),
                    (Some(Shown::Notice(notice)), _) => Message::text(json!(notice).to_string()),
                    (None, _) => Message::Close(None),
                },
            };
            let is_last = matches!(message, Message::Close(_));
            if !matches!(timeout(LONGEST_SILENCE, sink.send(message)).await, Ok(Ok(()))) || is_last {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        () = writing => {}
        () = reading => {}
    }
}
