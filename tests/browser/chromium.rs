//! A headless Chromium, driven through the DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use serde_json::{Value, json};

const NAMES: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];
const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage";
/// Only ends a wait for a browser that has hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// The browser on `PATH`.
pub fn find() -> Option<PathBuf> {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
    NAMES.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))).find(|path| path.is_file())
}

/// A browser with one tab.
pub struct Tab {
    browser: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    /// Everything that the browser has said unasked.
    events: Vec<Value>,
}

impl Tab {
    /// Opens `page`. The browser's profile and downloads go to the page's folder.
    pub fn open(page: &Path) -> Self {
        let folder = page.parent().unwrap();
        // Chromium reads descriptor 3 and writes 4. It refuses to sandbox itself as root.
        let script = r#"[ "$(id -u)" = 0 ] && set -- "$@" --no-sandbox; exec "$@" 3<&0 4>&1 </dev/null >/dev/null"#;
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh"]).arg(find().unwrap()).args(FLAGS.split_whitespace());
        command.arg(format!("--user-data-dir={}", folder.join("profile").display()));
        let mut browser = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (sender, messages) = mpsc::channel();
        let replies = BufReader::new(browser.stdout.take().unwrap()).split(0).map_while(Result::ok);
        thread::spawn(move || {
            replies.map(|reply| serde_json::from_slice(&reply).unwrap()).all(|m| sender.send(m).is_ok())
        });

        let mut tab = Self { browser, messages, session: None, calls: 0, events: Vec::new() };
        tab.call(
            "Browser.setDownloadBehavior",
            json!({"behavior": "allow", "downloadPath": folder, "eventsEnabled": true}),
        );
        let target = tab.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        tab.session =
            Some(tab.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            tab.call(&format!("{domain}.enable"), json!({}));
        }
        tab.resize(1280);
        tab.events.clear();
        tab.call("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        tab.wait_for(|event| event["method"] == "Page.loadEventFired");
        tab.settle();
        tab
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        write!(self.browser.stdin.as_ref().unwrap(), "{request}\0").expect("the browser is running");
        let id = self.calls;
        let mut reply = self.wait_for(|message| message["id"] == id);
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    /// The first message, past or to come, that is `wanted`.
    pub fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(index) = self.events.iter().position(&wanted) {
                return self.events.remove(index);
            }
            self.events.push(self.messages.recv_timeout(PATIENCE).expect("the browser answers"));
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut reply = self
            .call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true, "awaitPromise": true}));
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    /// Waits until whatever was to be drawn has been.
    pub fn settle(&mut self) {
        self.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    pub fn resize(&mut self, width: u32) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}),
        );
    }

    /// The text of each element that `selector` finds and that is on show.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self.evaluate(&format!("{all}.filter((e) => e.checkVisibility()).map((e) => e.textContent)"));
        serde_json::from_value(texts).unwrap()
    }

    /// Moves the mouse to the middle of an element, and returns where that is.
    pub fn hover(&mut self, selector: &str) -> [Value; 2] {
        let element = format!("document.querySelector({})", json!(selector));
        self.evaluate(&format!("{element}.scrollIntoView({{block: 'center', inline: 'center'}})"));
        self.settle();
        let middle = self
            .evaluate(&format!("((b) => [b.x + b.width / 2, b.y + b.height / 2])({element}.getBoundingClientRect())"));
        self.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": middle[0], "y": middle[1]}));
        serde_json::from_value(middle).unwrap()
    }

    pub fn click(&mut self, selector: &str) {
        let [x, y] = self.hover(selector);
        for event in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": event, "x": x, "y": y, "button": "left", "clickCount": 1}),
            );
        }
    }

    /// Types over what a field holds.
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.click(selector);
        self.evaluate("document.activeElement.select()");
        self.call("Input.insertText", json!({"text": text}));
    }

    /// Picks from a menu, whose own pop-up a headless browser does not draw.
    pub fn choose(&mut self, selector: &str, value: &str) {
        let set = format!("Object.assign(document.querySelector({}), {{value: {}}})", json!(selector), json!(value));
        self.evaluate(&format!("{set}.dispatchEvent(new Event('input', {{bubbles: true}}))"));
    }

    /// Checks that the page has logged nothing, thrown nothing and fetched nothing.
    pub fn assert_quiet(&mut self) {
        self.settle();
        let is_noise = |event: &&Value| match event["method"].as_str().unwrap_or_default() {
            "Runtime.consoleAPICalled" | "Runtime.exceptionThrown" | "Log.entryAdded" => true,
            "Network.requestWillBeSent" => {
                let url = event["params"]["request"]["url"].as_str().unwrap_or_default();
                event["params"]["type"] != "Document" && !url.starts_with("data:")
            }
            _ => false,
        };
        let noise: Vec<_> = self.events.iter().filter(is_noise).collect();
        assert!(noise.is_empty(), "{noise:#?}");
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        // The browser ends when its pipe closes, which `wait` sees to.
        let _ = self.browser.wait();
    }
}
