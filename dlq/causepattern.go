package dlq

import "strings"

// appendPattern appends an error's text to dst without its changing parts, so that
// all errors from one fault read alike. Ids, numbers, addresses, paths and times
// become "#". Words and the status code stay.
func appendPattern(dst []byte, text string) []byte {
	var (
		previous  string
		sure      bool // a status code was found beyond doubt
		guess     = -1 // where in dst a likely one stands
		maskedEnd = -1 // where in dst the last mask ends, if no word followed it
	)
	for at := 0; at < len(text); {
		end, class := addressAt(text, at), uint8(locator)
		if end == at {
			if classes[text[at]]&(letter|digit) == 0 {
				dst = append(dst, text[at])
				at++
				continue
			}
			end, class = wordAt(text, at)
		}
		word := text[at:end]
		var keep bool
		switch {
		case class == digit && isStatus(word):
			switch statusOdds(word, previous, text[:at], text[end:]) {
			case certain:
				keep, sure = !sure || announcesStatus(previous), true
			case likely:
				if keep = !sure && guess < 0; keep {
					guess = len(dst)
				}
			default:
				keep = false
			}
		case class&digit != 0:
			keep = isEnhancedStatus(word) || len(word) <= 5 && announcesCode(previous)
		default:
			keep = class&locator == 0 && !isChangingWord(word, class) && word != "localhost"
		}
		switch {
		case keep:
			dst, maskedEnd = append(dst, word...), -1
		case maskedEnd >= 0:
			dst = dst[:maskedEnd] // a run of changing parts, such as a date, is one
		default:
			dst = append(dst, '#')
			maskedEnd = len(dst)
		}
		previous, at = word, end
	}
	if sure && guess >= 0 {
		dst = append(append(dst[:guess], '#'), dst[guess+3:]...)
	}
	return dst
}

const (
	lower = 1 << iota
	upper
	digit
	joiner  // inside names and ids alike
	locator // inside addresses, URLs and paths
	letter  = lower | upper
)

var classes = func() (table [256]uint8) {
	for c := range table {
		switch {
		case 'a' <= c && c <= 'z', c >= 0x80:
			table[c] = lower
		case 'A' <= c && c <= 'Z':
			table[c] = upper
		case '0' <= c && c <= '9':
			table[c] = digit
		case c == '_', c == '-', c == '+':
			table[c] = joiner
		case c == '.', c == '@', c == '/', c == '%':
			table[c] = locator
		}
	}
	return table
}()

// wordAt returns where the word that starts at text[at] ends, and the classes of its bytes.
func wordAt(text string, at int) (end int, class uint8) {
	var pending uint8 // punctuation counts only if the word goes on after it
	for i := at; i < len(text); i++ {
		c := classes[text[i]]
		if c == 0 {
			break
		}
		if pending |= c; c&(letter|digit) != 0 {
			class, end = pending, i+1
		}
	}
	// An SMTP reply of several lines starts "550-5.1.1".
	if end-at == 9 && text[at+3] == '-' && isEnhancedStatus(text[at+4:end]) {
		return at + 3, digit
	}
	return end, class
}

// addressAt returns where an IPv6 address in brackets ends, or at if none starts there.
func addressAt(text string, at int) int {
	if text[at] != '[' {
		return at
	}
	const longest = 64
	inside, _, closed := strings.Cut(text[at+1:min(len(text), at+longest)], "]")
	if !closed || strings.Count(inside, ":") < 2 || strings.Contains(inside, " ") {
		return at
	}
	return at + len(inside) + 2
}

// isChangingWord spots the ids and dates that happen to have no digit.
func isChangingWord(word string, class uint8) bool {
	if len(word) == 3 && class == letter {
		return strings.Contains("Mon Tue Wed Thu Fri Sat Sun Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec", word)
	}
	if len(word) < 6 {
		return false
	}
	word = word[strings.LastIndexAny(word, "_-")+1:]
	var hex, capitals, humps int
	for i := range len(word) {
		if c := word[i] | 0x20; 'a' <= c && c <= 'f' {
			hex++
		}
		if classes[word[i]] == upper {
			capitals++
			if i > 0 && classes[word[i-1]] == lower {
				humps++
			}
		}
	}
	n := len(word)
	return n >= 6 && hex == n || n >= 20 && capitals == n || n >= 8 && humps >= 2 && capitals*3 > n
}
