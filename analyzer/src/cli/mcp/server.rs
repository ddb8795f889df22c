//! The protocol: lists the tools, and passes their calls on.

use super::tools::{Call, INSTRUCTIONS};
use crate::Cancellation;
use anyhow::{Context, Result, anyhow};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use std::sync::mpsc::Sender;
use tokio::sync::oneshot;

/// One call of a tool, and where its answer goes.
pub struct Request {
    pub call: Call,
    pub cancellation: Cancellation,
    pub reply: oneshot::Sender<Result<String>>,
}

/// The server's end of the connection.
pub struct Server {
    pub tools: Vec<Tool>,
    pub requests: Sender<Request>,
}

impl Server {
    /// Serves on standard input and output, until the client has gone.
    pub fn run(self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let outcome = runtime.block_on(async {
            let no_client =
                "no client has spoken the Model Context Protocol; have a coding assistant start this command";
            Ok(self.serve(rmcp::transport::stdio()).await.context(no_client)?.waiting().await.map(drop)?)
        });
        // A read of standard input cannot be interrupted.
        runtime.shutdown_background();
        outcome
    }

    async fn answer(&self, request: CallToolRequestParams) -> Result<String> {
        let call = serde_json::json!({request.name: request.arguments.unwrap_or_default()});
        let call = serde_json::from_value(call).context("the arguments do not fit the tool's schema")?;
        let (cancellation, (reply, answer)) = (Cancellation::default(), oneshot::channel());
        let _waiting = cancellation.on_drop();
        self.requests.send(Request { call, cancellation, reply }).map_err(|_| anyhow!("the server has ended"))?;
        answer.await?
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("heapstats", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let answer = context.ct.run_until_cancelled(self.answer(request)).await;
        Ok(CallToolResponse::from(match answer.unwrap_or_else(|| Err(anyhow!("the call was cancelled"))) {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
        }))
    }
}
