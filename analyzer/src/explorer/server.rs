//! Serves the page and its answers to this machine alone, and only to whoever has the link.

use super::contents::Room;
use super::keys::Key;
use super::page::{self, Mode};
use super::queries::Wanted;
use super::{Explorer, sql};
use crate::error::{Error, ErrorKind, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// The rows of each list in one answer.
const ROWS: usize = 100;
const MAX_REQUEST_BYTES: usize = 1 << 20;
const TEXT: &str = "text/plain; charset=utf-8";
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
        let page = page::render(&explorer, Mode::Served)?.into();
        let site = Arc::new(Site { explorer, page, token: self.token });
        // A runtime's own dump is read again for its values, and the first click should not wait for that.
        if let Ok(queries) = site.explorer.queries(site.explorer.moments.last()) {
            let threads = rayon::current_num_threads();
            let read = move || {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
                pool.map(|pool| pool.install(|| queries.heap().analysis.nodes.values.encoded().count()))
            };
            std::thread::Builder::new().spawn(read)?;
        }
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
    let site = &*site;
    let service = hyper::service::service_fn(|request| async move { Ok::<_, Infallible>(site.respond(request).await) });
    let mut http = hyper::server::conn::http1::Builder::new();
    let connection = http.timer(TokioTimer::new()).keep_alive(false).serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.await {
        log::debug!("a connection ended early: {error}");
    }
}

/// The key and the rows that the route `/about/KEY/FIRST-ROW` asks for.
fn parse_about(route: &str) -> Option<(&str, Range<usize>)> {
    let (key, first) = route.strip_prefix("/about/")?.split_once('/')?;
    let first = first.parse::<u32>().ok()? as usize;
    Some((key, first..first + ROWS))
}

fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Site {
    async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let Some(route) = self.admit(&head) else {
            return response(StatusCode::FORBIDDEN, TEXT, "Open the link that `heapstats view` printed.\n");
        };
        let answer = match (&head.method, route) {
            (&Method::GET, "/") => return response(StatusCode::OK, "text/html; charset=utf-8", self.page.clone()),
            // The page's requests are relative to its last slash.
            (&Method::GET, "") => {
                let mut redirect = response(StatusCode::TEMPORARY_REDIRECT, TEXT, "");
                redirect.headers_mut().extend(format!("/{}/", self.token).parse().map(|link| (header::LOCATION, link)));
                return redirect;
            }
            (&Method::GET, "/contents") => {
                let (moments, position) = (&self.explorer.moments, self.dump_of(&head));
                self.explorer
                    .queries(position)
                    .map(|queries| page::dump(moments, &queries, position, Room::Served, true))
            }
            (&Method::GET, route) => match parse_about(route) {
                Some((key, rows)) => self.explorer.queries(self.dump_of(&head)).and_then(|queries| {
                    Key::parse(key)
                        .and_then(|key| queries.about(key, &Wanted { rows, shows_values: true }))
                        .ok_or_else(|| Error::new(ErrorKind::NotFound, "This dump has no such thing."))
                }),
                None => return response(StatusCode::NOT_FOUND, TEXT, "There is no such page.\n"),
            },
            (&Method::POST, "/sql") => self.query(self.dump_of(&head), body).await,
            _ => return response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "The explorer changes nothing.\n"),
        };
        let answer = answer.unwrap_or_else(
            |error| json!({"error": error.to_string(), "missing": error.kind() == ErrorKind::NotFound}),
        );
        response(StatusCode::OK, "application/json; charset=utf-8", answer.to_string())
    }

    /// The position of the dump that a request is about. That is the last, unless it ends in `?dump=N`.
    fn dump_of(&self, request: &Parts) -> usize {
        let given = request.uri.query().and_then(|query| query.strip_prefix("dump=")?.parse().ok());
        given.unwrap_or(self.explorer.moments.last())
    }

    async fn query(&self, dump: usize, body: Incoming) -> Result<Value> {
        let text = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
        let text =
            text.map_err(|error| Error::new(ErrorKind::InvalidRequest, format!("cannot read the query: {error}")))?;
        let database = self.explorer.queries(dump)?.database.clone();
        sql::answer(database, String::from_utf8_lossy(&text.to_bytes()).into()).await
    }

    /// Returns the request's path after the token, if the request may be answered.
    fn admit<'a>(&self, request: &'a Parts) -> Option<&'a str> {
        // A foreign host is a web site that has pointed its own name at this machine. Any port will do, for tunnels.
        let host = request.headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_local = host.is_some_and(|host| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host()));
        let path = request.uri.path().strip_prefix('/')?;
        let (token, route) = path.split_at(path.find('/').unwrap_or(path.len()));
        // The comparison takes the same time wherever the tokens differ.
        let difference = token.bytes().zip(self.token.bytes()).fold(0, |bits, (theirs, ours)| bits | (theirs ^ ours));
        (is_local && token.len() == self.token.len() && difference == 0).then_some(route)
    }
}
