package slacksink

import (
	"encoding/json"
	"net/http"
	"strings"
)

// refusal reports whether body says that nothing was posted, whatever its
// status, and returns Slack's code for the error if it has one. Any other body
// passes, since services that copy Slack's webhooks each answer in their own way.
func refusal(body string) (code string, refused bool) {
	body = strings.TrimSpace(strings.TrimPrefix(body, "\ufeff"))
	if strings.HasPrefix(body, "{") {
		var answer struct{ OK, Success, Error any }
		_ = json.Unmarshal([]byte(body), &answer) // what is not JSON refuses nothing
		code, _ = answer.Error.(string)
		return code, answer.OK == false || answer.Success == false || code != "" && answer.OK == nil && answer.Success == nil
	}
	// An incoming webhook's errors are bare codes, such as no_service.
	if strings.Trim(body, "abcdefghijklmnopqrstuvwxyz_") == "" && (strings.Contains(body, "_") || body == "ratelimited") {
		return body, true
	}
	// A web page comes from a wrong URL, or from a proxy that wants a sign-in.
	return "", strings.HasPrefix(body, "<") && strings.HasPrefix(http.DetectContentType([]byte(body)), "text/html")
}

// aboutMessage reports whether Slack's error code blames the message itself.
func aboutMessage(code string) bool {
	switch code {
	case "invalid_payload", "no_text", "missing_text_or_fallback_or_attachments", "msg_too_long", "msg_blocks_too_long",
		"too_many_attachments", "invalid_attachments", "invalid_blocks", "invalid_blocks_format":
		return true
	}
	return false
}
