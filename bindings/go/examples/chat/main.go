// Chat asks one model a question, and has another embed two texts.
package main

import (
	"context"
	"fmt"
	"frit"
	"frit/examples/layer"
	"log"
	"os"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: chat CHAT EMBED")
	}
	ctx := context.Background()
	model := layer.Must(frit.NewModel(ctx, os.Args[1], nil))
	defer model.Close()
	question := "What is the capital of France?"
	options := &frit.ChatOptions{Temperature: frit.Ptr(0.0), MaxTokens: frit.Ptr(8)}
	fmt.Println("reply:", layer.Must(model.Chat(ctx, question, options)))

	stream := layer.Must(model.StreamChat(ctx, question, options))
	defer stream.Close()
	fmt.Print("stream: ")
	for piece, err := range stream.All(ctx) {
		layer.Check(err)
		fmt.Print(piece)
	}
	fmt.Println()

	embedder := layer.Must(frit.NewModel(ctx, os.Args[2], nil))
	defer embedder.Close()
	vectors := layer.Must(embedder.Embed(ctx, []string{"A cat sleeps.", "A kitten naps."}, nil))
	shape := layer.Must(vectors.Shape())
	fmt.Println("shape:", shape[0], shape[1])
	layer.Show("vector", layer.Must(vectors.ToNumbers())[:4]...)
}
