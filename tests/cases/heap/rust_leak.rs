// A Rust program, whose allocator is malloc.
// build: rustc -O -g
// expect: leak_in_rust 31337
// expect: clean_in_rust 0
use std::io::{stdin, stdout, Write};

#[inline(never)]
fn leak_in_rust() {
    let block: Vec<u8> = Vec::with_capacity(31337);
    unsafe { std::ptr::read_volatile(&block.as_ptr()) };
    std::mem::forget(block);
}

#[inline(never)]
fn clean_in_rust() -> usize {
    (0..1000).map(|number| number.to_string()).collect::<Vec<_>>().concat().len()
}

fn wait_after(word: &str, line: &mut String) {
    writeln!(stdout(), "{}", word).unwrap();
    stdin().read_line(line).unwrap();
}

fn main() {
    let mut line = String::with_capacity(64);
    wait_after("ready", &mut line);
    leak_in_rust();
    assert_eq!(clean_in_rust(), 2890);
    wait_after("done", &mut line);
}
