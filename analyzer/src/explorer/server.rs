//! Serves the page and its answers to this machine alone, and only to whoever has the link.

use super::Explorer;
use super::page::{self, Mode};
use crate::error::{Error, ErrorKind, Result};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

/// The rows of each list in one answer.
const ROWS: usize = 100;
/// How long to wait after a connection could not be accepted, as when no descriptors are left.
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// A web server for an [`Explorer`], on 127.0.0.1 and behind a random token.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    token: String,
}

/// What the requests are answered from.
struct Site {
    explorer: Explorer,
    page: Bytes,
    token: String,
}

impl Server {
    /// Listens on `port`, or on any free one if that is 0.
    pub fn bind(port: u16) -> Result<Self> {
        let bound =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|error| {
            let message = format!("cannot listen on port {port} (choose another with --port, or use --html): {error}");
            Error::new(ErrorKind::Output, message)
        })?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| {
            Error::new(ErrorKind::Output, format!("the system gives no random numbers ({error}); use --html"))
        })?;
        Ok(Self { listener, address, token: format!("{:032x}", u128::from_le_bytes(secret)) })
    }

    /// The link to the page, with the token in it.
    pub fn link(&self) -> String {
        format!("http://{}/{}/", self.address, self.token)
    }

    /// Serves `explorer` on the calling thread until the process ends. It returns only if it cannot start.
    pub fn serve(self, explorer: Explorer) -> io::Result<Infallible> {
        let page = page::render(&explorer.timeline, &explorer.queries, Mode::Served)?.into();
        let site = Arc::new(Site { explorer, page, token: self.token });
        self.listener.set_nonblocking(true)?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener)?;
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => _ = tokio::spawn(serve_connection(stream, site.clone())),
                    Err(error) => {
                        log::debug!("cannot accept a connection: {error}");
                        tokio::time::sleep(RETRY_DELAY).await;
                    }
                }
            }
        })
    }
}

async fn serve_connection(stream: tokio::net::TcpStream, site: Arc<Site>) {
    // Without this, a small answer would only be slower.
    let _ = stream.set_nodelay(true);
    let service = hyper::service::service_fn(|request| std::future::ready(Ok::<_, Infallible>(site.respond(&request))));
    let mut http = hyper::server::conn::http1::Builder::new();
    let connection = http.timer(TokioTimer::new()).keep_alive(false).serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.await {
        log::debug!("a connection ended early: {error}");
    }
}

impl Site {
    fn respond(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        const TEXT: &str = "text/plain; charset=utf-8";
        let (status, content_type, body) = match self.admit(request) {
            Ok("") => (StatusCode::OK, "text/html; charset=utf-8", self.page.clone()),
            Ok(route) => match self.answer(route) {
                Some(answer) => (StatusCode::OK, "application/json; charset=utf-8", answer.to_string().into()),
                None => (StatusCode::NOT_FOUND, TEXT, "There is no such thing in this dump.\n".into()),
            },
            Err(status) => (status, TEXT, "Open the link that `heapstats view` printed.\n".into()),
        };
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CACHE_CONTROL, "no-store"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::X_FRAME_OPTIONS, "DENY"),
        ];
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    /// The answer to the route `about/KEY/FIRST-ROW`.
    fn answer(&self, route: &str) -> Option<serde_json::Value> {
        let (key, first) = route.strip_prefix("about/")?.split_once('/')?;
        let first = first.parse::<u32>().ok()? as usize;
        self.explorer.queries.about(key, first..first + ROWS)
    }

    /// Returns the request's path after the token, if the request may be answered.
    fn admit<'a>(&self, request: &'a Request<Incoming>) -> std::result::Result<&'a str, StatusCode> {
        // A foreign host is a web site that has pointed its own name at this machine. Any port will do, for tunnels.
        let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_local = host.is_some_and(|host| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host()));
        let (token, route) =
            request.uri().path().strip_prefix('/').and_then(|path| path.split_once('/')).unwrap_or_default();
        // The comparison takes the same time wherever the tokens differ.
        let difference = token.bytes().zip(self.token.bytes()).fold(0, |bits, (theirs, ours)| bits | (theirs ^ ours));
        if !is_local || token.len() != self.token.len() || difference != 0 {
            return Err(StatusCode::FORBIDDEN);
        }
        if request.method() == Method::GET { Ok(route) } else { Err(StatusCode::METHOD_NOT_ALLOWED) }
    }
}
