//! Drives headless Chromium over its DevTools pipe: JSON messages that end in a NUL byte.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

const FLAGS: [&str; 8] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// One tab. `CHROMIUM` names the program if it is not `chromium`.
pub struct Browser {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    session: Option<Value>,
    events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn open(page: &Path) -> Self {
        let profile = tempfile::tempdir().unwrap();
        // Chromium refuses to start as root with its sandbox on.
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        // It reads descriptor 3 and writes descriptor 4.
        let mut child = Command::new("sh")
            .args([
                "-c",
                r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
                "sh",
            ])
            .args(FLAGS)
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (input, output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let mut browser =
            Self { child, input, output, session: None, events: Vec::new(), _profile: profile };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].clone());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        // The clipboard serves only a page that has the focus.
        browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        browser.resize(1280, 720);
        browser.events.clear();
        browser.load("Page.navigate", json!({ "url": format!("file://{}", page.display()) }));
        browser
    }

    /// Makes a call that loads a document, and waits until it has.
    fn load(&mut self, method: &str, params: Value) {
        let known = self.events.len();
        self.call(method, params);
        while !self.events[known..].iter().any(|event| event["method"] == "Page.loadEventFired") {
            let event = self.receive();
            self.events.push(event);
        }
    }

    /// Loads an address anew, even if only its fragment differs from the page's.
    pub fn visit(&mut self, url: &str) {
        self.load("Page.navigate", json!({ "url": "about:blank" }));
        self.load("Page.navigate", json!({ "url": url }));
    }

    /// Goes to another page, then presses Back.
    pub fn leave_and_return(&mut self) {
        let history = self.call("Page.getNavigationHistory", json!({}));
        let here = &history["entries"][history["currentIndex"].as_u64().unwrap() as usize];
        self.load("Page.navigate", json!({ "url": "about:blank" }));
        self.load("Page.navigateToHistoryEntry", json!({ "entryId": here["id"] }));
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
        self.settle();
    }

    /// Waits until the page has heard of a scroll or a new size, which is before its next frame.
    pub fn settle(&mut self) {
        self.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))",
        );
    }

    /// Waits until an expression holds. The limit only keeps a broken page from hanging the test.
    pub fn wait_for(&mut self, condition: &str) {
        let poll = format!(
            "(async () => {{ for (let i = 0; i < 3000 && !({condition}); i++)
               await new Promise((done) => setTimeout(done, 10)); return {condition} }})()"
        );
        assert_eq!(self.evaluate(&poll), true, "{condition}");
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.output.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "Chromium ended. Is it installed?");
        serde_json::from_slice(&message).unwrap()
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.input.write_all(format!("{request}\0").as_bytes()).expect("Chromium did not start");
        loop {
            let mut message = self.receive();
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let mut reply = self.call("Runtime.evaluate", params);
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    pub fn count(&mut self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({selector:?}).textContent"));
        text.as_str().unwrap().to_owned()
    }

    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all =
            format!("[...document.querySelectorAll({selector:?})].map((node) => node.textContent)");
        serde_json::from_value(self.evaluate(&all)).unwrap()
    }

    /// Each element's left, top, right and bottom in the window.
    pub fn boxes(&mut self, selector: &str) -> Vec<[f64; 4]> {
        let all = format!(
            "[...document.querySelectorAll({selector:?})].map((node) => node.getBoundingClientRect())
               .map((box) => [box.left, box.top, box.right, box.bottom])"
        );
        serde_json::from_value(self.evaluate(&all)).unwrap()
    }

    /// Whether an element's centre is in the window, with nothing over it.
    pub fn shows(&mut self, selector: &str) -> bool {
        self.settle();
        let hit = format!(
            "{{ const node = document.querySelector({selector:?}), box = node.getBoundingClientRect();
               node.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)) }}"
        );
        self.evaluate(&hit) == true
    }

    /// With the mouse, so that an element which something covers is not reached.
    pub fn click(&mut self, selector: &str) {
        let centre = self.evaluate(&format!(
            "{{ const node = document.querySelector({selector:?}); node.scrollIntoView({{ block: 'center' }});
               const box = node.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }}"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": centre[0], "y": centre[1], "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Replaces what a text field holds.
    pub fn type_into(&mut self, selector: &str, text: &str) {
        self.evaluate(&format!("{{ const field = document.querySelector({selector:?}); field.focus(); field.select() }}"));
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Picks a value in a menu.
    pub fn choose(&mut self, selector: &str, value: &str) {
        let chosen = self.evaluate(&format!(
            "{{ const menu = document.querySelector({selector:?}); menu.value = {value:?};
               menu.dispatchEvent(new Event('input', {{ bubbles: true }})); menu.value }}"
        ));
        assert_eq!(chosen, value, "{selector}");
    }

    /// Presses `Tab` or `Enter`.
    pub fn press(&mut self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// What the clipboard holds, as pasting it shows.
    pub fn paste(&mut self) -> Value {
        self.evaluate("document.body.appendChild(document.createElement('textarea')).focus()");
        self.call("Input.dispatchKeyEvent", json!({ "type": "keyDown", "commands": ["paste"] }));
        self.evaluate("document.activeElement.value")
    }

    /// Console messages, exceptions, and requests for anything but the page.
    pub fn complaints(&mut self) -> Vec<Value> {
        self.evaluate("0");
        let is_complaint = |event: &&Value| match event["method"].as_str().unwrap_or_default() {
            "Network.requestWillBeSent" => {
                let url = event["params"]["request"]["url"].as_str().unwrap();
                event["params"]["type"] != "Document" && !url.starts_with("data:")
            }
            method => ["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"]
                .contains(&method),
        };
        self.events.iter().filter(is_complaint).cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.input.write_all(b"{\"id\":2,\"method\":\"Browser.close\"}\0");
        let _ = self.child.wait();
    }
}
