// Generate rebuilds the Go code under proto/ from its .proto files. It needs no
// protoc. Run it with "make generate".
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/pluginpb"
)

const root = "../../proto"

func main() {
	log.SetFlags(0)
	sources := []string{"parsec/v1/parsec.proto", "parsec/v1/backup.proto"}
	compiler := protocompile.Compiler{
		Resolver:       &protocompile.SourceResolver{ImportPaths: []string{root}},
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), sources...)
	if err != nil {
		log.Fatal(err)
	}
	request := &pluginpb.CodeGeneratorRequest{
		FileToGenerate: sources,
		Parameter:      new("paths=source_relative"),
	}
	for _, file := range files {
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
	}
	for _, plugin := range []string{"protoc-gen-go", "protoc-gen-connect-go"} {
		if err := run(plugin, request); err != nil {
			log.Fatalf("%s: %v", plugin, err)
		}
	}
}

// run writes the files that a plugin makes.
func run(plugin string, request *pluginpb.CodeGeneratorRequest) error {
	input, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	cmd := exec.Command("go", "tool", plugin)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return err
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(output, &response); err != nil {
		return fmt.Errorf("reading its output: %w", err)
	}
	if response.Error != nil {
		return errors.New(response.GetError())
	}
	for _, file := range response.File {
		path := filepath.Join(root, file.GetName())
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(keepZeros(file.GetContent())), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// keepZeros drops omitempty from every field but pointers and those whose names end in _base64.
// The server writes JSON by these tags, since protojson quotes 64-bit counts.
func keepZeros(code string) string {
	field := regexp.MustCompile(`(?m)^\t\w+ +[^* ].* json:"\w+,omitempty"`)
	return field.ReplaceAllStringFunc(code, func(line string) string {
		if strings.HasSuffix(line, `_base64,omitempty"`) {
			return line
		}
		return strings.TrimSuffix(line, `,omitempty"`) + `"`
	})
}
