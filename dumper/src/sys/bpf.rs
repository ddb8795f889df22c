//! An interpreter for the classic BPF that seccomp filters are written in.
//!
//! The kernel gives no way to ask what a filter would do with a call, other than to make the call.

use libc::sock_filter;

/// The kernel's `seccomp_data` as 32-bit words: the call's number, the processor, the program counter, the arguments.
pub type Input = [u32; 16];

/// Runs `program` on `input`, and returns its result. A program that the kernel would refuse has none.
pub fn run(program: &[sock_filter], input: &Input) -> Option<u32> {
    use libc::{BPF_A, BPF_ABS, BPF_ALU, BPF_IMM, BPF_JMP, BPF_LD, BPF_LDX, BPF_LEN, BPF_MEM, BPF_MISC, BPF_RET};
    use libc::{BPF_JA, BPF_ST, BPF_STX, BPF_TAX, BPF_X};
    let (mut accumulator, mut index, mut scratch) = (0u32, 0u32, [0u32; 16]);
    let mut next = 0;
    // Jumps only go forward, so this ends.
    loop {
        let instruction = program.get(next)?;
        let (code, constant) = (u32::from(instruction.code), instruction.k);
        let operand = if code & BPF_X != 0 { index } else { constant };
        let loaded = || match code & 0xe0 {
            BPF_IMM => Some(constant),
            BPF_ABS => input.get(constant as usize / 4).copied(),
            BPF_MEM => scratch.get(constant as usize).copied(),
            BPF_LEN => Some(size_of::<Input>() as u32),
            _ => None,
        };
        next += 1;
        match code & 7 {
            BPF_LD => accumulator = loaded()?,
            BPF_LDX => index = loaded()?,
            BPF_ST => *scratch.get_mut(constant as usize)? = accumulator,
            BPF_STX => *scratch.get_mut(constant as usize)? = index,
            BPF_ALU => accumulator = calculate(code & 0xf0, accumulator, operand)?,
            BPF_JMP if code & 0xf0 == BPF_JA => next += constant as usize,
            BPF_JMP if compare(code & 0xf0, accumulator, operand)? => next += usize::from(instruction.jt),
            BPF_JMP => next += usize::from(instruction.jf),
            BPF_RET => return Some(if code & BPF_A != 0 { accumulator } else { constant }),
            BPF_MISC if code & 0xf8 == BPF_TAX => index = accumulator,
            _ => accumulator = index,
        }
    }
}

fn calculate(operation: u32, left: u32, right: u32) -> Option<u32> {
    Some(match operation {
        libc::BPF_ADD => left.wrapping_add(right),
        libc::BPF_SUB => left.wrapping_sub(right),
        libc::BPF_MUL => left.wrapping_mul(right),
        libc::BPF_DIV => left.checked_div(right)?,
        libc::BPF_AND => left & right,
        libc::BPF_OR => left | right,
        libc::BPF_XOR => left ^ right,
        libc::BPF_LSH => left.wrapping_shl(right),
        libc::BPF_RSH => left.wrapping_shr(right),
        libc::BPF_NEG => left.wrapping_neg(),
        _ => return None,
    })
}

fn compare(operation: u32, left: u32, right: u32) -> Option<bool> {
    Some(match operation {
        libc::BPF_JEQ => left == right,
        libc::BPF_JGT => left > right,
        libc::BPF_JGE => left >= right,
        libc::BPF_JSET => left & right != 0,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use libc::*;

    fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
        sock_filter { code: code as u16, jt, jf, k }
    }

    /// Computes a number from the arguments of `getppid`, and makes the call fail with it. Other calls pass.
    fn random_filter(random: &mut fastrand::Rng) -> Vec<sock_filter> {
        let plain = |code, k| instruction(code, k, 0, 0);
        let mut program = vec![
            plain(BPF_LD | BPF_ABS, 0),
            instruction(BPF_JMP | BPF_JEQ, SYS_getppid as u32, 1, 0),
            plain(BPF_RET, SECCOMP_RET_ALLOW),
            plain(BPF_LDX | BPF_IMM, 3),
            plain(BPF_ST, 0),
            plain(BPF_STX, 1),
        ];
        for left in (0..30).rev() {
            let source = [BPF_K, BPF_X][random.usize(..2)];
            let operation = [BPF_ADD, BPF_SUB, BPF_MUL, BPF_AND, BPF_OR, BPF_XOR][random.usize(..6)];
            let test = [BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET][random.usize(..4)];
            let [taken, not_taken] = [(); 2].map(|()| random.u8(..=left.min(3)));
            program.push(match random.u8(..12) {
                0 => plain(BPF_LD | BPF_ABS, 4 * random.u32(4..16)),
                1 => plain([BPF_LD, BPF_LDX][random.usize(..2)] | [BPF_MEM, BPF_LEN][random.usize(..2)], 1),
                2 => plain([BPF_ST, BPF_STX][random.usize(..2)], random.u32(..2)),
                3 => plain(BPF_MISC | [BPF_TAX, BPF_TXA][random.usize(..2)], 0),
                4 => plain(BPF_ALU | [BPF_LSH, BPF_RSH, BPF_DIV, BPF_NEG][random.usize(..4)], random.u32(1..8)),
                5 => plain(BPF_JMP | BPF_JA, taken.into()),
                6 | 7 => instruction(BPF_JMP | test | source, random.u32(..), taken, not_taken),
                _ => plain(BPF_ALU | operation | source, random.u32(..)),
            });
        }
        let as_error = [plain(BPF_ALU | BPF_AND, 0x7ff), plain(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO | 0x800)];
        program.extend(as_error.into_iter().chain([plain(BPF_RET | BPF_A, 0)]));
        program
    }

    #[test]
    fn the_interpreter_agrees_with_the_kernel() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut results = std::collections::HashSet::new();
        for _ in 0..200 {
            let (program, arguments) = (random_filter(&mut random), [(); 6].map(|()| random.usize(..)));
            let ours = run(&program, &crate::sys::seccomp::input(SYS_getppid, &arguments)).unwrap();
            // A filter stays with the thread that installs it.
            let ask_the_kernel = move || {
                let whole = sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
                // SAFETY: the program outlives the call, and `getppid` ignores its arguments.
                unsafe {
                    assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
                    assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as usize, &raw const whole), 0);
                    crate::sys::cpu::system_call(SYS_getppid, arguments)
                }
            };
            assert_eq!(-std::thread::spawn(ask_the_kernel).join().unwrap() as u32, ours & SECCOMP_RET_DATA);
            results.insert(ours);
        }
        assert!(results.len() > 100, "the filters are too much alike");
    }
}
