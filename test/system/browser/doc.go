// Package browser tests the console in Chromium. It has no code of its own.
package browser
