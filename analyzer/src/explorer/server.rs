//! Serves the page and its answers to this machine alone, and only to whoever has the link.

use super::Answers;
use anyhow::{Context, Result, anyhow};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

/// Browsers open connections ahead of need, so several must be able to wait at once.
const WORKERS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(5);
/// Cookies of other local servers come along.
const LONGEST_REQUEST: usize = 64 << 10;
const ROWS: usize = 100;

pub struct Server {
    listener: TcpListener,
    token: String,
}

impl Server {
    /// Port 0 is any free one.
    pub fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = listener
            .with_context(|| format!("cannot listen on port {port} (choose another with --port, or use --html)"))?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|error| anyhow!("the system gives no random numbers ({error}); use --html"))?;
        Ok(Self { listener, token: format!("{:032x}", u128::from_le_bytes(secret)) })
    }

    pub fn link(&self) -> Result<String> {
        Ok(format!("http://{}/{}/", self.listener.local_addr()?, self.token))
    }

    /// Until the process is ended.
    pub fn serve(&self, page: &str, answers: &Answers) {
        let work = || {
            for stream in self.listener.incoming() {
                // A browser that hangs up is its own business.
                if stream.and_then(|stream| self.handle(stream, page, answers)).is_err() {
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
        };
        std::thread::scope(|scope| (0..WORKERS).for_each(|_| _ = scope.spawn(work)));
    }

    fn handle(&self, mut stream: TcpStream, page: &str, answers: &Answers) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        let (mut buffer, mut length) = (vec![0; LONGEST_REQUEST], 0);
        let route = loop {
            let read = stream.read(&mut buffer[length..])?;
            length += read;
            let mut headers = [httparse::EMPTY_HEADER; 100];
            let mut request = httparse::Request::new(&mut headers);
            match request.parse(&buffer[..length]) {
                Ok(httparse::Status::Complete(_)) => break self.admit(&request),
                Ok(httparse::Status::Partial) if read > 0 => {}
                _ => break Err("400 Bad Request"),
            }
        };
        let answer = |route: &str| {
            let (key, from) = route.strip_prefix("about/")?.split_once('/')?;
            let from = from.parse::<u32>().ok()? as usize;
            answers.about(key, from..from + ROWS)
        };
        let (status, kind, body) = match route {
            Ok(route) if route.is_empty() => ("200 OK", "text/html", page.into()),
            Ok(route) => match answer(&route) {
                Some(answer) => ("200 OK", "application/json", answer.to_string()),
                None => ("404 Not Found", "text/plain", "There is no such thing in this dump.\n".into()),
            },
            Err(status) => (status, "text/plain", "Open the link that `heapstats view` printed.\n".into()),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\
             Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\nX-Content-Type-Options: nosniff\r\n\
             X-Frame-Options: DENY\r\n\r\n",
            body.len()
        );
        stream.write_all((head + &body).as_bytes())
    }

    /// The path after the token. A foreign `Host` is a web site that has pointed its own name at this machine.
    /// The port is not compared, so that a tunnel works.
    fn admit(&self, request: &httparse::Request) -> Result<String, &'static str> {
        let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
        let host = host.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default();
        let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
        let path = request.path.unwrap_or_default().split('?').next().unwrap_or_default();
        let (token, route) = path.strip_prefix('/').and_then(|path| path.split_once('/')).unwrap_or_default();
        // In constant time.
        let difference = token.bytes().zip(self.token.bytes()).fold(0, |bits, (theirs, ours)| bits | (theirs ^ ours));
        if !["127.0.0.1", "localhost", "[::1]"].contains(&name) || token.len() != self.token.len() || difference != 0 {
            return Err("403 Forbidden");
        }
        if request.method == Some("GET") { Ok(route.into()) } else { Err("405 Method Not Allowed") }
    }
}
