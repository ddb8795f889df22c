//! Decides which chunks are in memory. Nothing here makes a large allocation, or touches a closed chunk.

use super::Limits;
use super::pages::{self, CLOSED, Pages, WRITE};
use super::region::{Region, State};
use super::store::{self, Store};
use crate::guard::{self, Guard, Shortage};
use crate::sys::{self, syscall};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

/// The most chunks that are open at once. Each may take two of the 65,530 mappings that a process can have.
const MOST_OPEN: usize = 24_000;
/// About how many chunks fit in memory. Larger ones cost fewer faults in a pass, and more for a read at random.
const CHUNKS_IN_BUDGET: usize = 2048;
/// With fewer chunks open than this, no work would get done.
const LEAST_OPEN: usize = 32;
/// The least and the most bytes in a chunk.
const CHUNK_SIZES: [usize; 2] = [64 << 10, 1 << 20];
/// The least and the most bytes that are taken, or moved out, between two looks at a memory that is short.
const STEPS: [u64; 2] = [512 << 10, 16 << 20];
/// In less memory than this, the unused parts of huge pages would count.
const LEAST_FOR_HUGE_PAGES: u64 = 128 << 20;
/// How many times its size a closed array can grow to where it is. Copying it would take it through the store again.
const GROWTH: usize = 64;
/// Once so many times the program's size has been fetched, its heap is being read at random.
const MOST_ROUNDS: u64 = 40;

/// The memory of this process that can be moved out.
pub struct Pager {
    limits: Limits,
    /// The bytes that were there to be taken at the start.
    budget: u64,
    /// The anonymous bytes that this process had then.
    first_anonymous: u64,
    chunk_size: usize,
    /// The large arrays, by address, until memory is first short.
    plain_arrays: BTreeMap<usize, Pages>,
    /// The rooms, and from then on the arrays too.
    regions: BTreeMap<usize, Region>,
    /// Whether memory has been short, so that all regions are closed.
    is_paging: bool,
    /// The addresses of the open chunks, the oldest first. Some may have gone since.
    open: VecDeque<usize>,
    /// No chunk from this address up is `Kept`.
    kept_below: usize,
    /// The bytes that may be taken without another look.
    credit: u64,
    /// Whether the limits are lifted, between one dump and the next.
    pub is_idle: bool,
    /// The bytes that have been read from the store.
    fetched: u64,
    /// Where a chunk is encrypted.
    buffer: Vec<u8>,
}

/// The shortage that a failed system call of the pager's stands for.
pub fn shortage_of(error: io::Error) -> Shortage {
    match error.raw_os_error() {
        Some(libc::ENOMEM) | None => Shortage::Headroom,
        Some(libc::ESRCH) => Shortage::Program,
        Some(errno) => Shortage::Disk(errno),
    }
}

impl Pager {
    /// A pager that has nothing yet.
    pub fn new(limits: Limits) -> Self {
        let mut pager = Self {
            limits,
            budget: 0,
            first_anonymous: 0,
            chunk_size: 0,
            plain_arrays: BTreeMap::new(),
            regions: BTreeMap::new(),
            is_paging: false,
            open: VecDeque::with_capacity(MOST_OPEN),
            kept_below: 0,
            credit: 0,
            is_idle: false,
            fetched: 0,
            buffer: vec![0; CHUNK_SIZES[1]],
        };
        pager.measure_budget();
        pager
    }

    /// Goes on under new `limits`, and returns the guard of the old ones. A store that is in use stays.
    pub fn replace_limits(&mut self, mut limits: Limits) -> Arc<Guard> {
        if self.regions.is_empty() {
            (self.is_paging, self.fetched) = (false, 0);
        } else {
            limits.store = self.store();
        }
        let old = std::mem::replace(&mut self.limits, limits);
        self.is_idle = false;
        self.measure_budget();
        old.guard
    }

    fn measure_budget(&mut self) {
        (self.budget, self.first_anonymous, self.credit) = (u64::MAX / 4, guard::resident().anonymous, 0);
        self.budget = self.room().max(0) as u64;
        let size = (self.budget.min(4 * self.limits.program_size) as usize / CHUNKS_IN_BUDGET).next_power_of_two();
        self.chunk_size = size.clamp(CHUNK_SIZES[0], CHUNK_SIZES[1]).max(sys::page_size());
        if self.budget < LEAST_FOR_HUGE_PAGES {
            // SAFETY: takes no pointers.
            let _ = unsafe { syscall!(SYS_prctl, libc::PR_SET_THP_DISABLE, 1) };
        }
    }

    /// Gives back the memory of all large things. The pager must stay locked, so that a thread that touches one waits.
    pub fn abandon(&self) {
        (self.limits.catch_faults)();
        for range in self.plain_arrays.values().map(Pages::range).chain(self.regions.values().map(Region::range)) {
            // SAFETY: the range is the pager's, and no thread gets past a touch of it any more.
            let _ = unsafe { pages::clear(range, CLOSED) };
        }
    }

    /// The guard that ends this process on a shortage.
    pub fn guard(&self) -> &Guard {
        &self.limits.guard
    }

    /// The store of all regions.
    pub fn store(&self) -> Arc<Store> {
        self.limits.store.clone()
    }

    /// The bytes that were there to be taken at the start.
    pub fn budget(&self) -> u64 {
        self.budget
    }

    /// The bytes in each chunk of a new region.
    pub fn chunk_size(&self) -> usize {
        self.chunk_size
    }

    /// The bytes that may be taken now, by the headroom, and by the budget and the user's limit.
    fn rooms(&self) -> [i64; 2] {
        // The pages of a plain array may not have been touched yet.
        let promised = self.plain_arrays.values().map(|array| array.range().len() as i64).sum::<i64>();
        let resident = guard::resident();
        let by_budget = (self.budget + self.first_anonymous) as i64 - resident.anonymous as i64;
        let by_user =
            self.limits.most_resident.map_or(i64::MAX, |most| (most - slack(most)) as i64 - resident.all as i64);
        [self.guard().room(), by_user.min(by_budget)].map(|room| room - promised)
    }

    /// The bytes that may be taken now. It is negative if some must be given back.
    fn room(&self) -> i64 {
        self.rooms().into_iter().fold(i64::MAX, i64::min)
    }

    fn step(&self) -> u64 {
        (self.budget / 8).clamp(STEPS[0], STEPS[1])
    }

    /// Whether `bytes` may be taken with nothing moved out, and `kept` more are left then. If so, they count as taken.
    pub fn try_take(&mut self, bytes: u64, kept: u64) -> bool {
        if self.is_idle {
            return true;
        }
        if self.guard().take_warning() || self.credit < bytes + kept {
            self.credit = 0;
            let Ok(left) = u64::try_from(self.room() - (bytes + kept) as i64) else { return false };
            // Others take memory too, so even plenty is looked at again.
            self.credit = bytes + kept + left.min(self.step().max(left / 8));
        }
        self.credit -= bytes;
        true
    }

    /// Moves chunks out until `bytes` more may be taken.
    pub fn make_room(&mut self, bytes: u64) -> Result<(), Shortage> {
        while !self.try_take(bytes, 0) {
            if !self.is_paging {
                self.begin_paging().map_err(shortage_of)?;
                continue;
            }
            let rooms = self.rooms();
            let wanted = (bytes + self.step()).saturating_add_signed(-rooms[0].min(rooms[1]));
            let evicted = self.evict(wanted).map_err(shortage_of)?;
            if rooms[0] < (bytes + self.step()) as i64 {
                store::flush_own_files();
            }
            if evicted == 0 {
                return self.overdraw(bytes);
            }
        }
        Ok(())
    }

    /// Takes `bytes` out of the margins, when nothing is left to move out.
    fn overdraw(&mut self, bytes: u64) -> Result<(), Shortage> {
        match self.limits.most_resident {
            _ if self.guard().room() + (self.guard().overdraft() as i64) < bytes as i64 => Err(Shortage::Headroom),
            // Mapped debug info is not the pager's to move, and is given back elsewhere.
            Some(most) if guard::resident().anonymous + bytes + slack(most) > most => Err(Shortage::Limit),
            _ => {
                self.credit = STEPS[0] / 2;
                Ok(())
            }
        }
    }

    /// Closes all large things, so that each chunk is counted when it is touched.
    pub fn begin_paging(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.is_paging, true) {
            return Ok(());
        }
        (self.limits.catch_faults)();
        for (start, array) in std::mem::take(&mut self.plain_arrays) {
            // An array's length is a multiple of every size of chunk.
            let mut region = Region::new(array, self.chunk_size, true)?;
            region.chunks().iter_mut().for_each(|chunk| chunk.state = State::Kept);
            self.regions.insert(start, region);
        }
        self.kept_below = usize::MAX;
        self.regions.values_mut().try_for_each(Region::close)
    }

    /// Takes over a `region` whose chunks are `Out` or `Kept`.
    pub fn adopt(&mut self, mut region: Region) -> io::Result<()> {
        if self.is_paging {
            region.close()?;
            self.kept_below = usize::MAX;
        }
        self.regions.insert(region.range().start, region);
        Ok(())
    }

    /// Maps an array of at least `size` bytes, and returns its address. It fails if the kernel refuses that.
    pub fn new_array(&mut self, size: usize) -> Result<Option<usize>, Shortage> {
        let length = size.next_multiple_of(CHUNK_SIZES[1]);
        if !self.is_paging && !self.try_take(length as u64, 0) {
            self.begin_paging().map_err(shortage_of)?;
        }
        let pages = match self.is_paging {
            true => Pages::new(length.saturating_mul(GROWTH), CLOSED).or_else(|_| Pages::new(length, CLOSED)),
            false => Pages::new(length, WRITE),
        };
        let Ok(pages) = pages else { return Ok(None) };
        let start = pages.range().start;
        if self.is_paging {
            self.regions.insert(start, Region::new(pages, self.chunk_size, true).map_err(shortage_of)?);
        } else {
            // Most arrays are read at random, which on small pages mostly waits for the TLB.
            sys::advise(start as *mut u8, length, libc::MADV_HUGEPAGE);
            self.plain_arrays.insert(start, pages);
        }
        Ok(Some(start))
    }

    /// Gives the array at `start` another `size`, and returns its new address. Fails if its bytes must be copied.
    pub fn resize_array(&mut self, start: usize, size: usize) -> Option<usize> {
        if let Some(region) = self.regions.get(&start) {
            return (size <= region.range().len()).then_some(start);
        }
        let length = size.next_multiple_of(CHUNK_SIZES[1]);
        let more = length.saturating_sub(self.plain_arrays.get(&start)?.range().len());
        let mut array = self.try_take(more as u64, 0).then(|| self.plain_arrays.remove(&start))??;
        let (resized, start) = (array.resize(length), array.range().start);
        self.plain_arrays.insert(start, array);
        resized.ok().map(|()| start)
    }

    /// Unmaps the array or the room at `start`. Returns false if there is none.
    pub fn free(&mut self, start: usize) -> bool {
        let discard = |region: Region| region.discard(&self.limits.store);
        self.plain_arrays.remove(&start).is_some() || self.regions.remove(&start).map(discard).is_some()
    }

    fn region_at(&mut self, address: usize) -> Option<&mut Region> {
        let (_, region) = self.regions.range_mut(..=address).next_back()?;
        region.range().contains(&address).then_some(region)
    }

    /// Opens the chunk at `address`, which a thread has touched. Returns false if it is in no closed region.
    pub fn serve_fault(&mut self, address: usize) -> Result<bool, Shortage> {
        let is_paging = self.is_paging;
        let Some(region) = self.region_at(address).filter(|_| is_paging) else { return Ok(false) };
        let (size, state) = (region.chunk_size() as u64, region.chunk_at(address).1.state);
        if matches!(state, State::Out | State::Kept) {
            self.make_room(size)?;
            while self.open.len() >= MOST_OPEN {
                self.evict_oldest().map_err(shortage_of)?;
            }
            self.open.push_back(address);
        }
        let store = self.store();
        let Some(region) = self.region_at(address) else { return Ok(false) };
        let chunk = *region.chunk_at(address).1;
        // Otherwise another thread has met the same fault.
        if chunk.state != State::Dirty {
            region.open(address, &store).map_err(shortage_of)?;
        }
        self.fetched += if chunk.state == State::Out && chunk.slot.is_used() { size } else { 0 };
        match self.fetched / MOST_ROUNDS > self.limits.program_size.max(self.budget) && !self.limits.is_patient {
            true => Err(Shortage::Time),
            false => Ok(true),
        }
    }

    /// Moves about `wanted` bytes out of memory, and returns how many it was. Those that nobody has touched go first.
    fn evict(&mut self, wanted: u64) -> io::Result<u64> {
        let mut evicted = 0;
        while evicted < wanted && self.limits.store.exists() {
            evicted += match self.next_kept() {
                Some(address) => self.evict_at(address)?,
                None if self.open.len() > LEAST_OPEN => self.evict_oldest()?,
                None => break,
            };
        }
        Ok(evicted)
    }

    /// The highest chunk that is `Kept`. Later mappings are lower, and passes over a region start at its low end.
    fn next_kept(&mut self) -> Option<usize> {
        let below = self.kept_below;
        let found = self.regions.range_mut(..below).rev().find_map(|(&start, region)| {
            let (size, chunks) = (region.chunk_size(), region.chunks());
            let count = chunks.len().min((below - start).div_ceil(size));
            chunks[..count].iter().rposition(|chunk| chunk.state == State::Kept).map(|index| start + index * size)
        });
        self.kept_below = found.unwrap_or(0);
        found
    }

    fn evict_oldest(&mut self) -> io::Result<u64> {
        match self.open.pop_front() {
            Some(address) if self.limits.store.exists() => self.evict_at(address),
            _ => Ok(0),
        }
    }

    /// Moves out the chunk at `address`, if one is in memory there. Returns its bytes.
    fn evict_at(&mut self, address: usize) -> io::Result<u64> {
        let Some((_, region)) = self.regions.range_mut(..=address).next_back() else { return Ok(0) };
        if !region.range().contains(&address) || region.chunk_at(address).1.state == State::Out {
            return Ok(0);
        }
        region.evict(address, &self.limits.store, &mut self.buffer)?;
        Ok(region.chunk_size() as u64)
    }
}

/// What is left unused of the user's limit `most`, for the memory that is taken between two looks.
fn slack(most: u64) -> u64 {
    (most / 8).min(64 << 20)
}
