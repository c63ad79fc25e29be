// Package text shortens, cleans and formats strings for messages and names.
package text

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"
	"unicode"
)

// Map returns the text of each item. The result is never nil.
func Map[T any](items []T, textOf func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = textOf(item)
	}
	return texts
}

// List joins at most limit items, and counts the rest.
func List(items []string, limit int) string { return ListOf(items, len(items), limit) }

// ListOf is List for the first items of a total.
func ListOf(first []string, total, limit int) string {
	named := first[:min(len(first), limit)]
	if total <= len(named) {
		return strings.Join(named, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(named, ", "), total-len(named))
}

// Line makes untrusted text safe for one line of a terminal, an event or a log, at most limit bytes long.
func Line(text string, limit int) string {
	text = strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
}

// Duration spells a duration as people write it: 30m, not 30m0s.
func Duration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Fold drops what does not matter in a word that someone typed: its case, and the space around it.
func Fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// Hash is a short digest of any text, for use in a name or a label. Stored names hold it, so it never changes.
func Hash(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return hex.EncodeToString(sum[:10])
}
