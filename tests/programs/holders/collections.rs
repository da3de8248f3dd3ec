// Each collection and smart pointer of Rust's standard library leads to a field of the program's own type.
// build: rustc -g
// path: collections::main();state;in_vec;[*];text 100
// path: collections::main();state;in_hash;[*];text 100
// path: collections::main();state;in_tree;[*];text 500
// path: collections::main();state;boxed;text 1
// path: collections::main();state;counted;[*];text 100
// most-lines: 60
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

struct Item {
    number: u64,
    text: Vec<u8>,
}

#[derive(Default)]
struct State {
    in_vec: Vec<Item>,
    in_hash: HashMap<u64, Item>,
    in_tree: BTreeMap<u64, Item>,
    boxed: Option<Box<Item>>,
    counted: Vec<Arc<Mutex<Item>>>,
}

fn item(number: u64) -> Item {
    Item { number, text: vec![0; 1000] }
}

fn wait(after: &str) {
    println!("{after}");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

fn fill(state: &mut State) {
    for i in 0..100 {
        state.in_vec.push(item(i));
        state.in_hash.insert(i, item(i));
        state.counted.push(Arc::new(Mutex::new(item(i))));
    }
    for i in 0..500 {
        state.in_tree.insert(i, item(i));
    }
    state.boxed = Some(Box::new(item(0)));
}

fn main() {
    let mut state = State::default();
    wait("ready");
    fill(&mut state);
    wait("done");
    assert!(state.in_vec.iter().all(|item| item.number < item.text.len() as u64));
}
