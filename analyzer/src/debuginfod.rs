//! A client of debuginfod. It shares its cache and its environment variables with elfutils' own.

use heapstats_inspect::{Artifact, DownloadError, Downloader, fault_of_download};
use indicatif::{ProgressBar, ProgressStyle};
use rustc_hash::FxHashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

/// How long a server may take to answer, and then for each [`LEAST_PROGRESS`], unless `DEBUGINFOD_TIMEOUT` says.
const TIMEOUT: Duration = Duration::from_secs(90);
/// The bytes that must come within the timeout.
const LEAST_PROGRESS: usize = 100 << 10;
/// How long the cache remembers that no server has a file, unless its `cache_miss_s` says.
const MISS_LIFETIME: Duration = Duration::from_secs(600);
/// The most bytes of a file, unless `DEBUGINFOD_MAXSIZE` says.
const LARGEST_FILE: u64 = 32 << 30;

/// The bytes of a file, as they come in.
type Body = Box<dyn Read + Send>;

/// One entry of `DEBUGINFOD_URLS`.
#[derive(Debug)]
struct Server {
    url: String,
    /// Whether its files may be used only with a valid signature, as `ima:enforcing` demands.
    needs_signatures: bool,
}

impl Server {
    /// The servers in `list`. A tag such as `ima:enforcing` or `ima:ignore` holds for those up to the next tag.
    fn parse_all(list: &str) -> Vec<Self> {
        let (mut servers, mut needs_signatures) = (Vec::new(), false);
        for word in list.split_whitespace() {
            if let Some(policy) = word.strip_prefix("ima:") {
                needs_signatures = policy != "ignore";
                continue;
            }
            let url = word.trim_end_matches('/').trim_end_matches("/buildid");
            let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
            servers.push(Self { url, needs_signatures });
        }
        servers
    }
}

/// The servers of `DEBUGINFOD_URLS`.
#[derive(Debug)]
pub struct Client {
    servers: Vec<Server>,
    /// The folder that has a folder for each build id.
    pub cache: PathBuf,
    timeout: Duration,
    largest_file: u64,
    /// The positions of the servers that are not asked again, because asking would only cost the same time again.
    given_up: Mutex<FxHashSet<usize>>,
}

impl Client {
    /// The client that the environment describes, if it names any server.
    pub fn from_environment() -> Option<Arc<Self>> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let number = |name| variable(name)?.to_str()?.parse::<u64>().ok().filter(|&number| number > 0);
        let urls = variable("DEBUGINFOD_URLS")?.into_string().ok()?;
        let home = std::env::home_dir().unwrap_or_else(std::env::temp_dir);
        let old_cache = Some(home.join(".debuginfod_client_cache")).filter(|folder| folder.is_dir());
        let caches = variable("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from);
        let cache = variable("DEBUGINFOD_CACHE_PATH").map(PathBuf::from).or(old_cache);
        let client = Self {
            servers: Server::parse_all(&urls),
            cache: std::path::absolute(cache.unwrap_or(caches.join("debuginfod_client"))).ok()?,
            timeout: number("DEBUGINFOD_TIMEOUT").map_or(TIMEOUT, |seconds| Duration::from_secs(seconds.min(1 << 20))),
            largest_file: number("DEBUGINFOD_MAXSIZE").unwrap_or(LARGEST_FILE),
            given_up: Mutex::default(),
        };
        (!client.servers.is_empty()).then(|| Arc::new(client))
    }

    /// Whether the empty file at `path`, which says that no server had it, is still to be believed.
    fn is_recent_miss(&self, path: &Path) -> bool {
        let setting =
            std::fs::read_to_string(self.cache.join("cache_miss_s")).ok().and_then(|text| text.trim().parse().ok());
        let age = path.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        age.is_some_and(|age| age < setting.map_or(MISS_LIFETIME, Duration::from_secs))
    }

    /// The positions of the servers that are not asked again.
    fn given_up(&self) -> MutexGuard<'_, FxHashSet<usize>> {
        self.given_up.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Asks `server` for `url`. Returns the body and its length, or nothing if the server does not have the file.
    fn request(&self, server: &Server, url: &str) -> io::Result<Option<(Body, Option<u64>)>> {
        if server.needs_signatures {
            return Err(io::Error::other("ima:enforcing demands a signature, which heapstats cannot check"));
        }
        if let Some(path) = url.strip_prefix("file://") {
            return Ok(std::fs::File::open(path).ok().map(|file| (Box::new(file) as _, None)));
        }
        let tls = ureq::tls::TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier);
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but the other provider is a far larger build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = tls.unversioned_rustls_crypto_provider(provider).build();
        let config =
            ureq::get(url).config().tls_config(tls).user_agent(concat!("heapstats/", env!("CARGO_PKG_VERSION")));
        let config = config.timeout_resolve(Some(self.timeout)).timeout_connect(Some(self.timeout));
        match config.timeout_recv_response(Some(self.timeout)).build().call() {
            Ok(response) => {
                let length = response.body().content_length();
                Ok(Some((Box::new(response.into_body().into_reader()), length)))
            }
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(error) => Err(error.into_io()),
        }
    }

    /// Downloads `url` from the server at `position` to `path`, if it is a whole file that has `build_id`. Shows a bar
    /// for the module `name`. Returns whether the server has the file.
    fn fetch(&self, position: usize, url: &str, name: &str, build_id: &str, path: &Path) -> io::Result<bool> {
        let answer = self.request(&self.servers[position], url).inspect_err(|_| _ = self.given_up().insert(position));
        let Some((body, length)) = answer? else { return Ok(false) };
        let too_large = || io::Error::other("the file is larger than DEBUGINFOD_MAXSIZE");
        if length.is_some_and(|length| length > self.largest_file) {
            return Err(too_large());
        }
        let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
        if let Ok(style) = ProgressStyle::with_template("{bar:30} {bytes} of the debug info of {msg}") {
            bar.set_style(style);
        }
        let bar = bar
            .with_message(crate::words::printable(name).into_owned())
            .with_finish(indicatif::ProgressFinish::AndClear);
        let mut file = tempfile::NamedTempFile::new_in(create_parent(path)?)?;
        let mut body = bar.wrap_read(Impatient::new(body, self.timeout)?).take(self.largest_file.saturating_add(1));
        let copied = io::copy(&mut body, &mut file);
        if copied.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
            self.given_up().insert(position);
        }
        if copied? > self.largest_file {
            return Err(too_large());
        }
        // In the cache, a wrong file would hide the right one from gdb too.
        if let Some(fault) = fault_of_download(file.path(), build_id) {
            return Err(io::Error::other(format!("the server sent {fault}")));
        }
        file.persist(path)?;
        Ok(true)
    }
}

impl Downloader for Client {
    fn download(&self, name: &str, build_id: &str, artifact: Artifact) -> Result<Option<PathBuf>, DownloadError> {
        let path = self.cache.join(build_id).join(artifact.keyword());
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            let Some(fault) = fault_of_download(&path, build_id) else { return Ok(Some(path)) };
            log::info!("{name}: removing {}, which is {fault}", path.display());
            // If it stays, a download replaces it.
            let _ = std::fs::remove_file(&path);
        } else if self.is_recent_miss(&path) {
            return Ok(None);
        }
        let (mut failure, mut misses) = (None, 0);
        for position in (0..self.servers.len()).filter(|position| !self.given_up().contains(position)) {
            let url = format!("{}/buildid/{build_id}/{}", self.servers[position].url, artifact.keyword());
            log::info!("{name}: asking for {}", without_password(&url));
            match self.fetch(position, &url, name, build_id, &path) {
                Ok(true) => return Ok(Some(path)),
                Ok(false) => misses += 1,
                Err(error) => {
                    failure = failure.or(Some(DownloadError { url: without_password(&url), cause: error.to_string() }))
                }
            }
        }
        if misses == self.servers.len() {
            // Without the mark, the servers are only asked again.
            let _ = create_parent(&path).and_then(|_| std::fs::write(&path, []));
        }
        failure.map_or(Ok(None), Err)
    }
}

/// `url` without a user's name and password, which must not get into an image.
fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let host = rest.split('/').next().unwrap_or_default().rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host..])
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    let in_cache = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", folder.display()));
    std::fs::create_dir_all(folder).map(|()| folder).map_err(in_cache)
}

/// Reads on a thread of its own, in order to fail when too little has come for some time. ureq limits only the whole time.
struct Impatient {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    current: io::Cursor<Vec<u8>>,
    timeout: Duration,
    /// When the wait for the next [`LEAST_PROGRESS`] began, and the bytes that have come since.
    since: Instant,
    progress: usize,
}

impl Impatient {
    fn new(mut source: Body, timeout: Duration) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(4);
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            let mut read = || source.read(&mut buffer).map(|length| buffer[..length].to_vec());
            while sender.send(read()).is_ok() {}
        })?;
        Ok(Self { chunks, current: io::Cursor::default(), timeout, since: Instant::now(), progress: 0 })
    }
}

impl Read for Impatient {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            let chunk = self.chunks.recv_timeout(self.timeout.saturating_sub(self.since.elapsed()));
            let chunk = chunk.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the server has stalled"))??;
            self.progress += chunk.len();
            if self.progress >= LEAST_PROGRESS {
                (self.since, self.progress) = (Instant::now(), 0);
            }
            self.current = io::Cursor::new(chunk);
        }
        self.current.read(into)
    }
}
