//! A server of one file, which can break its connections or pause.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, Response};
use axum::response::Redirect;
use axum::routing::get;
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

const PIECE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Behaviour {
    pub content: Bytes,
    /// Served from the second request on.
    pub next_content: Option<Bytes>,
    /// For each request in turn, the offset at which its connection breaks.
    pub breaks: Vec<usize>,
    pub ignores_ranges: bool,
    /// An answer that has sent this much waits until the token is cancelled. It holds the token meanwhile.
    pub pause: Option<(usize, Arc<CancellationToken>)>,
    /// The offset that each request asked for.
    pub requests: Vec<usize>,
}

pub struct FileServer {
    pub base: String,
    pub url: String,
    pub behaviour: Arc<Mutex<Behaviour>>,
}

pub async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    base
}

impl FileServer {
    pub async fn new(content: &[u8]) -> Self {
        let behaviour = Behaviour { content: Bytes::copy_from_slice(content), ..Behaviour::default() };
        let behaviour = Arc::new(Mutex::new(behaviour));
        let router = Router::new()
            .route("/file", get(file))
            .route("/moved", get(async || Redirect::temporary("/file")))
            .route("/loop", get(async || Redirect::temporary("/loop")));
        let base = serve(router.with_state(behaviour.clone())).await;
        Self { url: format!("{base}/file"), base, behaviour }
    }

    pub fn requests(&self) -> Vec<usize> {
        self.behaviour.lock().requests.clone()
    }
}

async fn file(State(behaviour): State<Arc<Mutex<Behaviour>>>, headers: HeaderMap) -> Response<Body> {
    let mut behaviour = behaviour.lock();
    let range = headers.get("range").map(|range| range.to_str().unwrap());
    let asked = range.map_or(0, |range| range["bytes=".len()..range.len() - 1].parse().unwrap());
    let (content, start) = (behaviour.content.clone(), if behaviour.ignores_ranges { 0 } else { asked });
    let end = behaviour.breaks.get(behaviour.requests.len()).copied();
    behaviour.requests.push(asked);
    if let Some(next) = behaviour.next_content.take() {
        behaviour.content = next;
    }
    let mut response = Response::builder()
        .header("content-length", content.len() - start)
        .header("etag", format!("\"{}\"", crc32fast::hash(&content)));
    if start > 0 {
        let range = format!("bytes {start}-{}/{}", content.len() - 1, content.len());
        response = response.status(206).header("content-range", range);
    }
    let sent = content.slice(start..end.unwrap_or(content.len()));
    let pieces: Vec<_> = sent.chunks(PIECE_BYTES).map(|piece| Ok(sent.slice_ref(piece))).collect();
    let pieces = pieces.into_iter().chain(end.map(|_| Err(io::Error::other("broken"))));
    let mut pause = behaviour.pause.take();
    let body = futures_util::stream::iter(pieces.enumerate()).then(move |(index, piece)| {
        let pause = pause.take_if(|(offset, _)| index * PIECE_BYTES >= *offset);
        async move {
            if let Some((_, resumed)) = pause {
                resumed.cancelled().await;
            }
            // Yielding lets each piece leave before the error closes the connection.
            tokio::task::yield_now().await;
            piece
        }
    });
    response.body(Body::from_stream(body)).unwrap()
}
