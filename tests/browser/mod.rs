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
        browser.events.clear();
        browser.call("Page.navigate", json!({ "url": format!("file://{}", page.display()) }));
        while !browser.events.iter().any(|event| event["method"] == "Page.loadEventFired") {
            let event = browser.receive();
            browser.events.push(event);
        }
        browser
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
        let mut reply = self
            .call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }));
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
