//! A client of debuginfod. It shares its cache and its environment variables with elfutils' own.

use heapstats_inspect::{Artifact, DownloadError, Downloader};
use indicatif::{ProgressBar, ProgressStyle};
use rustc_hash::FxHashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

/// How long a server may stay silent, unless `DEBUGINFOD_TIMEOUT` says.
const TIMEOUT: Duration = Duration::from_secs(90);
/// How long the cache remembers that no server has a file, unless its `cache_miss_s` says.
const MISS_LIFETIME: Duration = Duration::from_secs(600);
/// The most bytes of a file, unless `DEBUGINFOD_MAXSIZE` says.
const LARGEST_FILE: u64 = 32 << 30;

/// The bytes of a file, as they come in.
type Body = Box<dyn Read + Send>;

/// The servers of `DEBUGINFOD_URLS`.
#[derive(Debug)]
pub struct Client {
    servers: Vec<String>,
    /// The folder that has a folder for each build id.
    pub cache: PathBuf,
    timeout: Duration,
    largest_file: u64,
    /// The servers that could not be reached, which are not asked again.
    unreachable: Mutex<FxHashSet<String>>,
}

impl Client {
    /// The client that the environment describes, if it names any server.
    pub fn from_environment() -> Option<Arc<Self>> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let number = |name| variable(name)?.to_str()?.parse::<u64>().ok().filter(|&number| number > 0);
        let urls = variable("DEBUGINFOD_URLS")?.into_string().ok()?;
        // The list may also have directives, such as `ima:enforcing`.
        let servers = urls.split_whitespace().filter(|url| !url.starts_with("ima:"));
        let with_scheme = |url: &str| if url.contains("://") { url.into() } else { format!("http://{url}") };
        let home = std::env::home_dir().unwrap_or_else(std::env::temp_dir);
        let old_cache = Some(home.join(".debuginfod_client_cache")).filter(|folder| folder.is_dir());
        let caches = variable("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from);
        let cache = variable("DEBUGINFOD_CACHE_PATH").map(PathBuf::from).or(old_cache);
        let client = Self {
            servers: servers.map(|url| with_scheme(url.trim_end_matches('/').trim_end_matches("/buildid"))).collect(),
            cache: std::path::absolute(cache.unwrap_or(caches.join("debuginfod_client"))).ok()?,
            timeout: number("DEBUGINFOD_TIMEOUT").map_or(TIMEOUT, |seconds| Duration::from_secs(seconds.min(1 << 20))),
            largest_file: number("DEBUGINFOD_MAXSIZE").unwrap_or(LARGEST_FILE),
            unreachable: Mutex::default(),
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

    /// Asks `server` for `url`. Returns the body and its length, or nothing if the server does not have the file.
    fn request(&self, server: &str, url: &str) -> io::Result<Option<(Body, Option<u64>)>> {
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
            Err(error) => {
                self.unreachable.lock().map_err(|_| io::Error::other("a download has failed"))?.insert(server.into());
                Err(error.into_io())
            }
        }
    }

    /// Downloads `url` from `server` to `path`, with a bar for the module `name`. Returns whether the server has it.
    fn fetch(&self, server: &str, url: &str, name: &str, path: &Path) -> io::Result<bool> {
        let Some((body, length)) = self.request(server, url)? else { return Ok(false) };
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
        if io::copy(&mut body, &mut file)? > self.largest_file {
            return Err(too_large());
        }
        // A page that a proxy has sent in its place must not stay in the cache.
        let mut magic = [0; 4];
        if file.reopen()?.read_exact(&mut magic).is_err() || magic != *b"\x7fELF" {
            return Err(io::Error::other("the server sent no ELF file"));
        }
        file.persist(path)?;
        Ok(true)
    }
}

impl Downloader for Client {
    fn download(&self, name: &str, build_id: &str, artifact: Artifact) -> Result<Option<PathBuf>, DownloadError> {
        let path = self.cache.join(build_id).join(artifact.keyword());
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(Some(path));
        } else if self.is_recent_miss(&path) {
            return Ok(None);
        }
        let (mut failure, mut misses) = (None, 0);
        for server in
            self.servers.iter().filter(|&server| self.unreachable.lock().is_ok_and(|set| !set.contains(server)))
        {
            let url = format!("{server}/buildid/{build_id}/{}", artifact.keyword());
            log::info!("{name}: asking for {}", without_password(&url));
            match self.fetch(server, &url, name, &path) {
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

/// Reads on a thread of its own, in order to fail when no byte has come for some time. ureq limits only the whole time.
struct Impatient {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    current: io::Cursor<Vec<u8>>,
    timeout: Duration,
}

impl Impatient {
    fn new(mut source: Body, timeout: Duration) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(4);
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            let mut read = || source.read(&mut buffer).map(|length| buffer[..length].to_vec());
            while sender.send(read()).is_ok() {}
        })?;
        Ok(Self { chunks, current: io::Cursor::default(), timeout })
    }
}

impl Read for Impatient {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            let chunk =
                self.chunks.recv_timeout(self.timeout).map_err(|_| io::Error::other("the server has stalled"))?;
            self.current = io::Cursor::new(chunk?);
        }
        self.current.read(into)
    }
}
